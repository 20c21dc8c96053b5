"""A DSH that runs from a source checkout is detected, and another project with the same layout is not."""

import json
import os
import subprocess
import sys

import pytest

from pipeline.dsh.process import is_dsh_command, list_running_pids


@pytest.mark.parametrize("script", ["apps/cli/lib/bin.js", "apps/cli/src/bin.ts"])
@pytest.mark.parametrize("is_relative", [False, True])
@pytest.mark.parametrize(("package_name", "expected"), [("@deepseek-ai/dsh", True), ("@acme/cli", False)])
def test_source_checkout_is_identified_by_its_package_name(home, tmp_path, script, is_relative, package_name, expected):
    script_path = tmp_path / script
    script_path.parent.mkdir(parents=True)
    script_path.write_text("import sys; print(flush=True); sys.stdin.read()")
    (tmp_path / "apps/cli/package.json").write_text(json.dumps({"name": package_name}))
    command = [sys.executable, "-IS", script if is_relative else script_path]
    environment = os.environ | {"DSH_HOME": str(home.path)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        assert (process.pid in list_running_pids(home.path)) == expected


def test_value_of_a_node_option_is_not_taken_for_the_script():
    assert is_dsh_command(["node", "--import", "tsx/esm", "/usr/local/bin/dsh"])
