"""Each documented installation method works outside this checkout."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import ROOT
from tests.support.docs import PAGES, list_page_commands
from tests.support.home import require_program
from tests.support.isolation import ORIGINAL_ENVIRONMENT

pytestmark = [pytest.mark.slow, pytest.mark.linux("it needs git, make and the package index")]


def run_checked(*command, cwd=None, **variables):
    # Under `make test`, these variables would leak the outer run's settings into the command.
    inherited = {
        name: value
        for name, value in ORIGINAL_ENVIRONMENT.items()
        if not name.startswith(("MAKE", "MFLAGS", "COLDSTORE_"))
    }
    environment = {name: value for name, value in inherited.items() if name not in ("VENV", "ARGS", "POLICY", "BATCH")}
    result = subprocess.run(command, cwd=cwd, env=environment | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def clone(tmp_path):
    """Return a new git repository with the current files of this working tree."""
    clone = tmp_path / "clone"
    for name in run_checked(
        require_program("git"), "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).splitlines():
        if (ROOT / name).exists():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, clone / name)
    for step in (
        "init --quiet",
        "add --all",
        "-c user.name=test -c user.email=test@localhost commit --quiet --message copy",
    ):
        run_checked("git", *step.split(), cwd=clone)
    return clone


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installation_without_extras_sweeps_and_searches(home, clone, tmp_path, source):
    requirement = f"git+{clone.as_uri()}"
    if source == "wheel":
        run_checked(sys.executable, "-m", "build", "--wheel", cwd=clone)
        (requirement,) = clone.glob("dist/*.whl")
    run_checked(sys.executable, "-m", "venv", tmp_path / "venv")
    run_checked(tmp_path / "venv/bin/pip", "install", "--constraint", ROOT / "constraints.txt", requirement)
    shutil.rmtree(clone)
    session_id, command = home.add_session("用Redis做缓存"), tmp_path / "venv/bin/coldstore"
    assert run_checked(command, "sweep", "--home", home.path).startswith("Froze 1 session")
    assert session_id in run_checked(command, "search", "缓存", "--home", home.path)
    assert '"ui" extra' in subprocess.run([command, "ui", "--home", home.path], capture_output=True, text=True).stderr
    assert list(tmp_path.glob("venv/lib/*/site-packages/pipeline/web/static/index.html"))


def test_make_targets_set_themselves_up_in_a_fresh_clone(home, clone, tmp_path):
    def run_make(*arguments):
        return run_checked(
            require_program("make"), f"PYTHON={sys.executable}", *arguments, cwd=clone, DSH_HOME=str(home.path)
        )

    session_id, policy = home.add_session(), tmp_path / "my $policy's.yaml"
    policy.write_text("retainDays: 1\nnotifyOnSweep: false\n")
    for _ in range(2):
        demo_output = run_make("demo")
        assert "Froze 6 sessions" in demo_output
        assert "数据库索引优化" in demo_output
        assert "restored 1, failed 0" in demo_output
    assert "is pending" in run_make("plan")
    assert "passes" in run_make("audit", f"POLICY={policy}")
    assert "No decision would change" in run_make("replay")
    assert "Dry run" in run_make("sweep", f"POLICY={policy}")
    assert not home.get_cold_ids()
    run_make("sweep")
    assert home.get_cold_ids() == {session_id}
    assert os.listdir(clone / ".demo")


def test_every_uv_command_in_the_docs_works(home, clone, tmp_path):
    lines = [
        line
        for page in PAGES
        if page.name != "README.zh.md"
        for line in list_page_commands(page)
        if line.startswith("uv ")
    ]
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{ORIGINAL_ENVIRONMENT['PATH']}",
        "UV_TOOL_DIR": str(tmp_path / "tools"),
        "UV_TOOL_BIN_DIR": str(tmp_path / "bin"),
        "UV_PYTHON": sys.executable,
        # One test shows that they run.
        "PYTEST_ADDOPTS": "tests/util/test_multi_pattern.py",
    }
    output = "".join(run_checked(*shlex.split(line), cwd=clone, **variables) for line in lines)
    assert "Froze 6 sessions" in output
    assert "1 passed" in output
    home.add_session()
    assert run_checked(tmp_path / "bin/coldstore", "sweep", "--home", home.path).startswith("Froze 1 session")
