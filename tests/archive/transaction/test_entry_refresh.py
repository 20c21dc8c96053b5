"""Entries that an earlier release stored get their current facts at the next write."""

import msgspec
import pytest

from pipeline.archive.catalog.catalog import Catalog
from pipeline.archive.transaction import entry_refresh
from pipeline.dsh import facts
from tests.support.event_logs import WORKTREE, write_in_worktree, write_side_conversation
from tests.support.home import corrupt_byte


def downgrade_entry(entry):
    """Return `entry` without the facts that release 0.2.0 did not derive."""
    return msgspec.structs.replace(
        entry,
        cwd=entry.initial_cwd,
        header_cwd=msgspec.UNSET,
        parent=None if entry.side else entry.parent,
        side=False,
        title="" if entry.parent and not entry.side else entry.title,
        facts_version=0,
    )


def downgrade_catalog(home):
    with Catalog(home.cold).transaction() as manifest:
        manifest.entries = {key: downgrade_entry(entry) for key, entry in manifest.entries.items()}
        for name, item in manifest.trash.items():
            manifest.trash[name] = msgspec.structs.replace(item, entry=downgrade_entry(item.entry))


@pytest.mark.parametrize("pack_after_days", [None, 0])
def test_outdated_side_conversation_is_restored_with_its_source(home, pack_after_days):
    home.set_policy(packAfterDays=pack_after_days)
    source_id = home.add_session()
    side_id = write_side_conversation(home, source_id)
    home.run_sweep()
    downgrade_catalog(home)
    home.run("restore", source_id)
    assert home.get_live_ids() == {source_id, side_id}


def test_outdated_side_conversation_leaves_the_trash_with_its_source(home):
    source_id = home.add_session()
    side_id = write_side_conversation(home, source_id)
    home.run("delete", source_id, "--yes")
    downgrade_catalog(home)
    home.run("trash", "restore", source_id)
    assert home.get_live_ids() == {source_id, side_id}


def test_outdated_subagent_gets_its_label(home):
    home.set_policy(keepSubagents=False)
    home.write_log(home.build_log(parent="session-1").add_event("subagent/descriptor", label="Count specimens"))
    home.run_sweep()
    downgrade_catalog(home)
    home.run_sweep()
    assert home.run_json("list")["sessions"][0]["title"] == "Count specimens"


def test_index_that_was_built_from_outdated_entries_is_corrected(home):
    session_id = write_in_worktree(home)
    home.run_sweep()
    downgrade_catalog(home)
    assert home.search_ids("wombats", "--project", WORKTREE) == []
    home.run_sweep()
    assert home.search_ids("wombats", "--project", WORKTREE) == [session_id]


def test_show_is_correct_before_the_first_write(home):
    session_id = write_in_worktree(home)
    home.run_sweep()
    downgrade_catalog(home)
    assert home.run_json("show", session_id)["cwd"] == WORKTREE


def test_entry_with_a_damaged_log_keeps_its_facts(home):
    session_id = home.add_session(title="Kestrel")
    home.run_sweep()
    downgrade_catalog(home)
    corrupt_byte(home.get_log_file(session_id, "cold"))
    home.run("sweep", code=None)
    assert home.run_json("list")["sessions"][0]["title"] == "Kestrel"


def test_log_is_read_for_a_refresh_only_once(home, monkeypatch):
    home.add_session()
    home.run_sweep()
    downgrade_catalog(home)
    calls, read_facts = [], facts.read_facts
    monkeypatch.setattr(entry_refresh, "read_facts", lambda open_log: calls.append(open_log) or read_facts(open_log))
    home.run_sweep()
    home.run_sweep()
    assert len(calls) == 1
