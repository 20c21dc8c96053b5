"""The documentation is current, and its commands, policies and links work."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests import ROOT
from tests.support.backups import ACCESS_KEY, SECRET_KEY, start_s3_server
from tests.support.docs import PAGES, list_code_blocks, list_page_commands
from tests.support.home import COLDSTORE, run_coldstore
from tools import demo, reference

# These change the machine's crontab or never return. The tests of those features run them.
EXCLUDED_COMMANDS = ("coldstore schedule install", "coldstore schedule remove", "coldstore ui", "coldstore mcp")
# The commands that an example depends on. They run after an initial sweep.
EXAMPLE_PREREQUISITES = {
    "commit": "plan",
    "trash restore": "delete session-5e55 --yes",
    "freeze": "restore session-5e55",
    "import": "export --all --out sessions.zip",
    **{
        f"backup {verb}": "backup init ~/backups/coldstore"
        for verb in ("run", "confirm-password", "list", "check", "forget")
    },
    "backup recover": "backup init ~/backups/coldstore --password-file ~/backup-password; backup run",
}
NEEDS_RESTIC = [pytest.mark.posix("restic is installed for Linux only"), pytest.mark.slow]


@pytest.fixture
def sample_home(tmp_path, monkeypatch):
    demo.write_sample_home(tmp_path / "user" / ".dsh")
    monkeypatch.setenv("COLDSTORE_NOTIFY_ON_SWEEP", "false")


def test_generated_pages_and_schemas_are_current():
    assert [path.name for path, text in reference.generate_pages().items() if path.read_text("utf-8") != text] == [], (
        "run `make docs`"
    )


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=NEEDS_RESTIC if name.startswith("backup") else ())
        for name, _ in reference.list_commands()
    ],
)
def test_example_in_each_commands_help_runs(sample_home, name):
    example = " ".join(run_coldstore(*name.split(), "-h").out.partition("Example:")[2].partition("\n\n")[0].split())
    assert example.startswith(f"coldstore {name}")
    run_coldstore("sweep", "--no-dry-run")
    for line in EXAMPLE_PREREQUISITES.get(name, "list").split(";"):
        run_coldstore(*line.split())
    if not example.startswith(EXCLUDED_COMMANDS):
        run_coldstore(*shlex.split(example)[1:])


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "commands.md"], ids=lambda page: page.name)
def test_commands_and_policies_on_a_page_work_in_order(sample_home, page):
    for text in list_code_blocks(page, "yaml"):
        Path("policy.yaml").write_text(text, "utf-8")
        run_coldstore("sweep", "--dry-run", "--policy", "policy.yaml")
    for line in list_page_commands(page):
        if line.startswith("coldstore ") and not line.startswith(EXCLUDED_COMMANDS):
            result = subprocess.run([COLDSTORE, *shlex.split(line)[1:]], capture_output=True, encoding="utf-8")
            assert result.returncode == 0, (line, result.stderr)
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def run_in_bash(script):
    path = f"{Path(COLDSTORE).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output(["bash", "-ec", script], env=os.environ | {"PATH": path}, encoding="utf-8")


@pytest.mark.slow
@pytest.mark.posix("they are written for bash")
def test_recipes_for_another_machine_work(sample_home, home):
    remote_id = home.add_session("The connection pool is full", id="session-5e55ffff", cwd="/home/me/shop")
    home.run_sweep()
    run_coldstore("sweep", "--no-dry-run")
    script = "".join(list_code_blocks(ROOT / "docs" / "new-machine.md", "bash"))
    for documented_path, actual_path in {
        "/mnt/old-disk/home/me/.dsh": home.path,
        "/mnt/nas/laptop-coldstore": home.cold,
    }.items():
        script = script.replace(documented_path, str(actual_path))
    assert "connection pool is full" in run_in_bash(script)
    assert Path("one.zip").exists()
    assert "/Users/me/shop" in run_coldstore("show", remote_id).out


@pytest.mark.slow
@pytest.mark.isolated
def test_recipe_for_s3_works(sample_home, tmp_path):
    script = (
        list_code_blocks(ROOT / "docs" / "backup.md", "bash")[0].replace("…", ACCESS_KEY, 1).replace("…", SECRET_KEY)
    )
    with start_s3_server(tmp_path) as address:
        run_in_bash(script.replace("s3:https://s3.example.com/my-bucket", address))
        batch = Path(run_coldstore("sweep", "--no-dry-run", "--json").json["path"])
    assert json.loads(batch.read_bytes())["upkeep"]["backup"] == "made"


def test_chinese_readme_has_the_same_commands_and_links():
    english, chinese = PAGES[:2]
    assert list_page_commands(english)
    assert list_page_commands(english) == list_page_commands(chinese)
    assert re.findall(r"\]\(docs/[^)]+", english.read_text("utf-8")) == re.findall(
        r"\]\(docs/[^)]+", chinese.read_text("utf-8")
    )


def test_version_and_help_import_none_of_the_engine():
    script = """
import sys
from pipeline.cli.main import run_command_line
run_command_line(["--version"])
run_command_line(["--help"])
print(*sys.modules)
"""
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()
    assert {"pydantic", "tabulate", "rich", "sqlite3", "zstandard"}.isdisjoint(module_names)
    assert "typer" in module_names
