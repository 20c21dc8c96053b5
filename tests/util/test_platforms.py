"""Platform-specific behaviour that can be tested on any operating system."""

import os

import psutil
import pytest

from pipeline.dsh.lock import get_semaphore_name
from pipeline.dsh.process import is_dsh_command, list_running_pids
from pipeline.notices.errors import InvalidInputError
from pipeline.notifications import delivery
from pipeline.runner import error_log
from pipeline.util import paths


def test_semaphore_is_named_after_the_lower_cased_path():
    assert (
        get_semaphore_name("ABC")
        == "Local\\dsh-session-lock-ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    )


@pytest.mark.parametrize(
    ("command_line", "is_dsh"),
    [
        ("/usr/bin/node|--no-warnings|/usr/local/bin/dsh|web", True),
        ("C:\\node\\node.exe|C:\\npm\\node_modules\\@deepseek-ai\\dsh\\lib\\bin.js|web", True),
        ("/venv/bin/python3.11|/venv/bin/dsh|web", True),
        ("/Applications/DSH Desktop.app/Contents/MacOS/DSH Desktop", True),
        ("/Applications/DeepSeek Harness.app/Contents/MacOS/DeepSeek Harness", True),
        ("C:\\Programs\\DeepSeek Harness\\DeepSeek Harness.exe|--expose-internals", True),
        ("node|--expose-internals|/app/node_modules/@deepseek-ai/dsh-desktop-host/lib/index.js", True),
        ("vim|dsh", False),
        ("/venv/bin/python|/venv/bin/coldstore|--home|/data/dsh", False),
        ("", False),
    ],
)
def test_dsh_process_is_recognized_by_its_command_line(command_line, is_dsh):
    assert is_dsh_command(command_line.split("|")) == is_dsh


@pytest.mark.parametrize("error", [OSError(998, "Invalid access to memory location"), RuntimeError(), SystemError()])
def test_process_that_cannot_be_read_does_not_end_the_scan(home, monkeypatch, error):
    def fail_for_own_process(method):
        def read_attribute(process):
            if process.pid == os.getpid():
                raise error
            return method(process)

        return read_attribute

    for name in ("cmdline", "name"):
        monkeypatch.setattr(psutil.Process, name, fail_for_own_process(getattr(psutil.Process, name)))
    with home.run_fake_dsh():
        assert list_running_pids(home.path)
    assert not list_running_pids(home.path)


@pytest.mark.parametrize(
    ("pattern", "cwd", "matches"),
    [
        ("~/work/**", r"C:\Users\Li [1]\work", True),
        ("~/work/**", r"c:\users\li [1]\WORK\app", True),
        ("~/work/**", r"C:\Users\Li [1]\workshop", False),
        (r"d:\项目\*", "D:/项目/app", True),
        ("*/app", r"\\?\UNC\nas\share\App", True),
        ("//nas/share/**", r"\\NAS\share\app", True),
        ("D:/", "d:\\", True),
        ("/work/**", "/Work/app", False),
        ("/work/a/b", "/work/a\\b", False),
    ],
)
def test_windows_cwd_matches_a_rule_with_either_slash_and_in_any_case(pattern, cwd, matches):
    assert paths.compile_glob_matcher(pattern, r"C:\Users\Li [1]")(cwd) == matches


def test_rule_keeps_a_windows_session_on_any_system(home):
    kept_id, other_id = home.add_session(cwd=r"C:\Work\App"), home.add_session(cwd=r"C:\Workshop")
    home.set_policy(rules=[{"cwd": "c:/work/**", "keep": True}])
    assert home.get_reasons() == {kept_id: "rule", other_id: None}


def test_project_takes_a_windows_path_anywhere_and_a_bare_name_except_to_delete(home):
    windows_id, posix_id = home.add_session(cwd=r"C:\Work\App\src"), home.add_session(cwd="/work/app")
    home.add_session(cwd=r"C:\Work\Apple")
    home.add_session(cwd="/work/my-app")
    home.run_sweep()

    def list_project_ids(project):
        return {row["id"] for row in home.run_json("list", "--project", project)["sessions"]}

    assert list_project_ids("c:/work/app/") == {windows_id}
    assert list_project_ids("app") == {windows_id, posix_id}
    assert not list_project_ids("./app")
    home.run("delete", "--project", "app", "--yes", code=None)
    assert len(home.get_cold_ids()) == 4
    home.run("delete", "--project", "c:/work/app", "--yes")
    assert len(home.get_cold_ids()) == 3
    assert windows_id not in home.get_cold_ids()


@pytest.mark.parametrize("platform", ["win32", "darwin", "linux"])
def test_notifications_text_is_never_part_of_a_script(platform):
    text = "'\"; $(calc) <b>"
    command, variables = delivery.build_notification_command(platform, "coldstore", text)
    assert [part for part in (*command, *variables.values()) if "calc" in part] == [text]


def test_error_log_stays_small_and_keeps_the_latest(home):
    for number in range(4):
        with pytest.raises(InvalidInputError), error_log.record_stderr(home.path, quiet=False):
            raise InvalidInputError(f"{'错' * 10_000} {number}")
    lines = error_log.get_error_log_path(home.path).read_text("utf-8").splitlines()
    assert [line[-1] for line in lines] == ["2", "3"]
