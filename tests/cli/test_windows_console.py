"""Tests commands under cmd, PowerShell and Task Scheduler, and with unusual standard streams."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.notices.errors import ColdstoreError
from pipeline.schedule import job
from pipeline.util import subprocesses
from tests.support.home import Home

SPECIAL_ARGUMENTS = ["a b", r"C:\张三 的\a&b (1)", "x,y;z", "it's", "100%", "%OS%", "$HOME", "C:\\a b\\", "^@"]


@pytest.mark.windows
def test_json_survives_a_pipe_that_is_read_in_another_code_page(home):
    home.add_session(title="索引 😀")
    home.run_sweep()
    with home.start_process("list", "--json", encoding="gbk") as process:
        assert json.load(process.stdout)["sessions"][0]["title"] == "索引 😀"


def test_closed_pipe_is_not_a_failure(home):
    home.add_session()
    home.run_sweep()
    reader, writer = os.pipe()
    os.close(reader)
    process = home.start_process("list", stdout=writer)
    os.close(writer)
    assert process.communicate()[1] == ""
    assert process.returncode == 0


def test_null_device_is_not_a_terminal(home):
    assert "no terminal" in home.run_installed("delete", home.add_session(), code=2).err


@pytest.mark.windows
def test_escape_sequences_are_enabled_on_the_console():
    script = """
import sys
from pipeline.util import win32
from pipeline.cli import output
sys.stdout = open("CONOUT$", "w")
win32._SetConsoleMode(win32.msvcrt.get_osfhandle(sys.stdout.fileno()), 3)
sys.exit(win32.get_console_mode(sys.stdout.fileno()) if output.emphasize_text("a") != "a" else 1)
"""
    assert (
        subprocesses.run_program([sys.executable, "-c", script], timeout=None, variables={"NO_COLOR": ""}).returncode
        == 7
    )


@pytest.mark.windows
def test_hint_pastes_into_cmd(monkeypatch):
    monkeypatch.setenv("PROMPT", "$P$G")
    line = subprocesses.format_command_line(
        [sys.executable, "-c", "import sys; print(ascii(sys.argv[1:]))", *SPECIAL_ARGUMENTS]
    )
    assert subprocess.check_output(line, shell=True, text=True).strip() == ascii(SPECIAL_ARGUMENTS)


@pytest.mark.parametrize(
    ("argument", "quoted"),
    [
        (r"C:\Users\张三\.dsh", r"C:\Users\张三\.dsh"),
        ("--home", "--home"),
        (r"C:\it's a&b", '"C:\\it\'s a&b"'),
        (r"C:\it's $5", r"'C:\it''s $5'"),
        ("C:\\“项目”", "'C:\\“项目”'"),
    ],
)
def test_hint_is_quoted_for_powershell(argument, quoted):
    assert subprocesses.quote_for_windows(argument, in_cmd=False) == quoted


@pytest.mark.windows
def test_scheduler_error_is_decoded_in_the_consoles_code_page():
    error_output = "错误: 拒绝访问。".encode("gbk")
    with pytest.raises(ColdstoreError) as raised:
        job.check_scheduler_command(sys.executable, "-c", f"import os; os.write(2, {error_output}); os._exit(1)")
    assert str(raised.value).endswith(error_output.decode("oem", "replace"))


@pytest.mark.windows
def test_child_process_gets_no_window(monkeypatch):
    recorded_options, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda *arguments, **options: recorded_options.append(options) or run(*arguments, **options)
    )
    job.check_scheduler_command(sys.executable, "-c", "")
    assert recorded_options[0]["creationflags"] == subprocess.CREATE_NO_WINDOW


@pytest.mark.windows
def test_scheduled_task_sweeps_without_a_console_and_logs_its_failure(tmp_path):
    from xml.etree import ElementTree

    home = Home(tmp_path / "张三 的")
    session = home.add_session()
    (text,) = home.run_json("schedule", "show")["entries"].values()
    program, arguments = (element.text for element in ElementTree.fromstring(text.encode("utf-16")).find(".//{*}Exec"))
    assert Path(program).name == "pythonw.exe"
    assert subprocess.call(f'"{program}" {arguments}') == 0
    assert home.get_cold_ids() == {session}
    home.set_policy(retainDay=3)
    assert subprocess.call(f'"{program}" {arguments}') == 2
    assert "retainDay" in (home.cold / "errors.log").read_text("utf-8")
