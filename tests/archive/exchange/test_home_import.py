"""`import` takes the sessions of another DSH home, and changes nothing in it."""

import shutil

import pytest

from pipeline.archive.exchange import session_source
from tests.support.attachments import add_session_with_attachment
from tests.support.bundles import read_home_contents
from tests.support.home import Home, snapshot_files


@pytest.fixture
def old_home(tmp_path):
    """Return a home that has no file of coldstore."""
    home = Home(tmp_path / "old")
    shutil.rmtree(home.cold)
    return home


def list_titles(home, *options):
    return {row["id"]: row["title"] for row in home.run_json("list", *options)["sessions"]}


def test_home_arrives_with_attachments_and_titles_and_is_unchanged(home, old_home):
    parent_id = old_home.add_session(title="旧的标题", generation=0)
    old_home.add_session(parent=parent_id)
    add_session_with_attachment(old_home)
    before = snapshot_files(old_home.path), set(old_home.path.rglob("*"))
    home.run_installed("import", old_home.path)
    assert (snapshot_files(old_home.path), set(old_home.path.rglob("*"))) == before
    assert list_titles(home)[parent_id] == "旧的标题"
    home.run("restore", "--all")
    assert read_home_contents(home) == read_home_contents(old_home)


@pytest.mark.parametrize("name", ["v0-0.1.0rc8-web", "v3-0.1.5rc1", "v4-0.2.1rc2", "uncompressed", "custom-root"])
def test_home_of_each_generation_gives_the_sessions_that_it_lists_itself(home, tmp_path, name):
    sample = Home.from_sample(name, tmp_path)
    expected = list_titles(sample, "--live")
    shutil.rmtree(sample.cold)
    home.run("import", sample.path)
    assert expected
    assert list_titles(home) == expected


def test_open_session_is_imported_and_replaced_once_it_has_grown(home, old_home):
    log = old_home.build_log().add_answer("One.")
    old_home.write_log(log)
    with old_home.open_in_dsh(log.id):
        outcomes = [home.run_json("import", old_home.path)["sessions"][0]["outcome"] for _ in range(2)]
    old_home.write_log(log.add_answer("Two."))
    outcomes.append(home.run_json("import", old_home.path)["sessions"][0]["outcome"])
    assert outcomes == ["imported", "present", "replaced"]


@pytest.mark.parametrize(("write_count", "outcome"), [(1, "imported"), (99, "refused")])
def test_session_that_changes_during_the_copy_is_copied_again(home, old_home, monkeypatch, write_count, outcome):
    log, copy_files, writes = old_home.build_log(), session_source._copy_files, list(range(write_count))
    old_home.write_log(log)

    def copy_and_append(*arguments):
        copy_files(*arguments)
        if writes:
            old_home.write_log(log.add_answer(f"Appended {writes.pop()}."))

    monkeypatch.setattr(session_source, "_copy_files", copy_and_append)
    assert home.run_json("import", old_home.path, code=None)["sessions"][0]["outcome"] == outcome
    assert home.search_ids("Appended") == ([log.id] if outcome == "imported" else [])


def test_uncompressed_log_with_a_torn_line_is_restorable_among_compressed_ones(home, old_home):
    home.add_session(id="session-here")
    session_id = old_home.write_log(old_home.build_log().add_answer("Complete."), compressed=False)
    with old_home.get_log_file(session_id).open("ab") as file:
        file.write(b'{"type":"assistant/mes')
    home.run("import", old_home.path)
    home.run("restore", session_id)
    assert "Complete." in home.run("show", session_id).out
    assert home.run_json("import", old_home.path)["sessions"][0]["outcome"] == "present"


def test_home_with_a_cold_tier_gives_both_tiers(home, tmp_path):
    other_home = Home(tmp_path / "other")
    ids = {other_home.add_session(), other_home.add_session(days=0)}
    other_home.run_sweep()
    home.run("import", other_home.path)
    assert home.get_cold_ids() == ids


def test_live_root_can_be_named_directly(home, old_home):
    session_id = old_home.add_session()
    home.run("import", old_home.live.rename(old_home.path / "elsewhere"))
    assert home.get_cold_ids() == {session_id}


def test_session_root_that_cannot_be_found_is_reported(home, old_home):
    old_home.add_session()
    (old_home.path / "cordis.patch.yml").write_text("- {id: session-persistence-jsonl, config: {root: /absent/root}}")
    assert "cannot be found here" in home.run("import", old_home.path, code=1).err


def test_cold_root_outside_the_home_is_reported(home, tmp_path):
    other_home = Home(tmp_path / "other", tmp_path / "disk")
    other_home.add_session()
    other_home.run_sweep()
    assert str(other_home.cold) in home.run("import", other_home.path, code=1).err
