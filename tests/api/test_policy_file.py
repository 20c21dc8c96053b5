"""Tests editing the policy file in place."""

import pytest

from pipeline.api.setup import edit_policy_file
from pipeline.notices.errors import InvalidInputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_edit_keeps_encoding_and_line_endings(tmp_path, encoding, newline):
    path = tmp_path / "policy.yaml"
    path.write_bytes(f"# 策略{newline}".encode(encoding))
    edit_policy_file(path, lambda text: text + "dryRun: false\n")
    assert path.read_bytes() == f"# 策略{newline}dryRun: false{newline}".encode(encoding)


def test_edit_that_yields_invalid_yaml_is_not_written(tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_bytes(b"dryRun: true\n")
    with pytest.raises(InvalidInputError):
        edit_policy_file(path, lambda text: text + "rules: [\n")
    assert path.read_bytes() == b"dryRun: true\n"
