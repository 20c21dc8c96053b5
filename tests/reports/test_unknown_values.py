"""`doctor` reports the origins and source kinds of a newer DSH."""

import pytest

from tests.support.event_logs import append_message


def list_findings(home):
    findings = home.run_json("doctor", code=None)["findings"]
    return [(finding["kind"], finding["sessions"]) for finding in findings if finding["kind"] != "no-backup"]


@pytest.mark.parametrize("tier", ["live", "cold"])
def test_unknown_source_kind_is_reported_once_with_its_sessions(home, tier):
    session_ids = [home.write_log(append_message(home.build_log(), "hello", kind="voice")) for _ in range(2)]
    if tier == "cold":
        home.run_sweep()
    assert list_findings(home) == [("unknown-source-kind", sorted(session_ids))]


def test_unknown_origin_is_reported(home):
    session_id = home.add_session(origin="branch")
    assert list_findings(home) == [("unknown-origin", [session_id])]


@pytest.mark.parametrize("source", [{"kind": "plugin:notes"}, {"kind": "plugin", "plugin": "notes"}, {"kind": "im"}])
def test_kind_of_dsh_or_of_a_plugin_is_not_reported(home, source):
    home.write_log(append_message(home.build_log(origin="rewind"), "hello", **source))
    assert list_findings(home) == []
