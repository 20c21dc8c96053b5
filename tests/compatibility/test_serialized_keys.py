"""Stored and printed keys keep their spelling, whatever the Python names become."""

import json

import pytest

from tests.support.serialized_keys import COLLECTORS, SNAPSHOT_PATH


@pytest.mark.parametrize("section", COLLECTORS)
def test_serialized_keys_match_the_snapshot(section):
    """After adding a key on purpose, run `python -m tests.support.serialized_keys` and review the diff."""
    assert COLLECTORS[section]() == json.loads(SNAPSHOT_PATH.read_text("utf-8"))[section]
