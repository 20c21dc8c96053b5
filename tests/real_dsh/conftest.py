"""Fixtures that install coldstore from a wheel, as users do."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests import ROOT
from tests.support.isolation import ORIGINAL_ENVIRONMENT

_VENV_VARIABLE = "TESTS_WHEEL_ENVIRONMENT"


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Return the `coldstore` executable of a virtual environment that has the wheel and shares our libraries."""
    # An isolated test cannot reach the package index, so it reuses the environment that the outer run built.
    if _VENV_VARIABLE not in os.environ:
        build_directory = tmp_path_factory.mktemp("wheel")
        venv = build_directory / "my 环境"

        def run_module(*arguments):
            result = subprocess.run([sys.executable, "-m", *arguments], env=ORIGINAL_ENVIRONMENT, capture_output=True)
            assert result.returncode == 0, result.stdout + result.stderr

        run_module("build", "--wheel", "--outdir", build_directory, ROOT)
        run_module("venv", "--without-pip", venv)
        run_module("pip", "--python", venv / "bin" / "python", "install", "--no-deps", *build_directory.glob("*.whl"))
        (next(venv.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
        ORIGINAL_ENVIRONMENT[_VENV_VARIABLE] = str(venv)
    return Path(ORIGINAL_ENVIRONMENT[_VENV_VARIABLE], "bin", "coldstore")


@pytest.fixture
def terminal(wheel, home):
    """Return a function that runs the wheel's command on `home` and returns its output."""

    def run_command(*arguments):
        result = subprocess.run([wheel, *arguments, "--home", home.path], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run_command
