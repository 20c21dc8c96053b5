"""Every pinned dependency has a wheel on every supported platform, except those that the READMEs name."""

import re
import subprocess
import sys
import tomllib

import pytest

from tests import ROOT
from tests.support.isolation import ORIGINAL_ENVIRONMENT

PYTHON_VERSIONS = ("3.11", "3.12", "3.13", "3.14")
PLATFORMS = [
    f"{architecture}-{system}"
    for architecture in ("x86_64", "aarch64")
    for system in ("unknown-linux-gnu", "apple-darwin", "pc-windows-msvc")
]
# Maps a package to the platform and the Python versions for which it has no wheel.
EXCEPTIONS = {
    "ahocorasick-rs": ("aarch64-pc-windows-msvc", PYTHON_VERSIONS),
    "pyyaml": ("aarch64-pc-windows-msvc", ("3.11",)),
    "cryptography": ("x86_64-apple-darwin", PYTHON_VERSIONS),
}


def list_packages_without_wheel(platform, python_version):
    """Resolve the project and its runtime extras for the target, whose lock file lists only compatible wheels."""
    command = [
        *(sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--format=pylock.toml"),
        *("--constraint=constraints.txt", "--extra=mcp", "--extra=notify", "--extra=ui"),
        *(f"--python={sys.executable}", f"--python-platform={platform}", f"--python-version={python_version}"),
    ]
    lock_file = subprocess.check_output(command, cwd=ROOT, env=ORIGINAL_ENVIRONMENT, encoding="utf-8")
    return {package["name"] for package in tomllib.loads(lock_file)["packages"] if not package.get("wheels")}


@pytest.mark.slow
@pytest.mark.linux("it needs the package index")
@pytest.mark.parametrize("python_version", PYTHON_VERSIONS)
@pytest.mark.parametrize("platform", PLATFORMS)
def test_only_the_exceptions_lack_a_wheel(platform, python_version):
    expected = {
        name for name, (target, versions) in EXCEPTIONS.items() if target == platform and python_version in versions
    }
    assert list_packages_without_wheel(platform, python_version) == expected


@pytest.mark.parametrize("readme_name", ["README.md", "README.zh.md"])
def test_readme_names_exactly_the_exceptions(readme_name):
    paragraph = re.search(r"^- \*\*Wheel.*(?:\n  .*)*", (ROOT / readme_name).read_text("utf-8"), re.MULTILINE)[0]
    assert set(re.findall(r"`(.+?)`", paragraph)) - {"mcp"} == set(EXCEPTIONS)
