"""Attachments are stored with their sessions, restored with them, and removed only when unused."""

import shutil

import pytest

from pipeline.util.filesystem import remove_file, remove_tree
from tests.support.attachments import add_session_with_attachment, read_stored_attachments
from tests.support.home import corrupt_byte, edit_json, snapshot_files


def remove_attachment_records(home):
    remove_tree(home.cold / "attachments")
    edit_json(
        home.cold / "manifest.json",
        lambda manifest: [entry.pop("attachments") for entry in manifest["entries"].values()],
    )


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", [None, "会议 notes.pdf"])
def test_restore_recreates_the_attachment_that_freezing_stored(any_home, name, packed):
    home = any_home
    home.set_policy(packAfterDays=0 if packed else None)
    session, path = add_session_with_attachment(home, name=name)
    add_session_with_attachment(home, name=name)
    home.run("freeze", session)
    assert read_stored_attachments(home) == [b"a picture"]
    home.run_sweep()
    (stored_path,) = home.cold.glob("attachments/*")
    assert stored_path.samefile(path) == (home.path in home.cold.parents)
    remove_tree(home.path / "attachments")
    assert home.run_json("verify")["problems"] == []
    assert [finding["kind"] for finding in home.run_json("doctor")["findings"]] == ["no-backup"]
    assert home.run("restore", session).err == ""
    assert path.read_bytes() == b"a picture"


def test_hard_link_adds_nothing_to_disk_usage(home):
    _, path = add_session_with_attachment(home, bytes(1 << 20))
    home.run_sweep()
    linked_bytes = home.run_json("status")["disk"]["usedBytes"]
    path.unlink()
    assert linked_bytes < 1 << 20 < home.run_json("status")["disk"]["usedBytes"]


@pytest.mark.parametrize("packed", [False, True])
def test_attachments_of_legacy_entries_are_stored_by_the_next_sweep_and_read_once(home, packed, monkeypatch):
    home.set_policy(packAfterDays=0 if packed else None)
    session, path = add_session_with_attachment(home)
    home.add_session()
    home.run_sweep()
    remove_attachment_records(home)
    home.run("verify")
    home.run_sweep()
    assert read_stored_attachments(home) == [b"a picture"]
    monkeypatch.setattr("pipeline.archive.attachments._read_log_references", None)
    path.unlink()
    home.run_sweep()
    home.run("restore", session)
    assert path.exists()


@pytest.mark.parametrize("is_legacy", [False, True])
def test_lost_attachment_is_named_by_verify_and_restore_and_fails_no_sweep(home, is_legacy):
    session, path = add_session_with_attachment(home)
    home.run_sweep()
    if is_legacy:
        remove_attachment_records(home)
    else:
        remove_tree(home.cold / "attachments")
    path.unlink()
    assert [(problem["id"], problem["kind"]) for problem in home.run_json("verify", code=1)["problems"]] == [
        (session, "no-attachment")
    ]
    assert is_legacy or "1 attachment" in home.run_json("sweep")["warnings"][0]
    assert f"{session} lacks 1 attachment: the cold root has no copy" in home.run("restore", session).err


def test_undo_reports_an_attachment_that_it_could_not_restore(home):
    add_session_with_attachment(home)
    home.run_sweep()
    remove_tree(home.path / "attachments")
    remove_tree(home.cold / "attachments")
    assert [notice["code"] for notice in home.run_json("undo", "last")["notices"]] == ["attachment-not-put-back"]


def test_damaged_copy_is_reported_repaired_from_the_home_and_never_restored(home):
    session, path = add_session_with_attachment(home)
    home.run_sweep()
    remove_file(stored_path := home.cold / "attachments" / path.name)
    corrupt_byte(shutil.copy(path, stored_path), 0)
    assert "is damaged" in home.run("verify", code=1).out
    assert "is damaged" in home.run("sweep", code=1).err
    assert "Took 1 attachment" in home.run("verify", "--repair").out
    corrupt_byte(stored_path, 0)
    path.unlink()
    assert "copy is damaged" in home.run("restore", session).err
    assert not path.exists()


def test_repair_gives_a_live_session_the_attachment_that_dsh_has_lost(home):
    session, path = add_session_with_attachment(home)
    home.run_sweep()
    home.run("restore", session)
    path.unlink()
    assert "verify --repair" in home.run("doctor", code=1).out
    home.run("verify", "--repair")
    assert path.read_bytes() == b"a picture"


def test_emptying_the_trash_removes_only_unused_stored_copies(home):
    deleted_ids = [
        add_session_with_attachment(home, content)[0] for content in (b"alone", b"cold", b"live", b"trashed")
    ]
    _, live, trashed = (add_session_with_attachment(home, content)[0] for content in (b"cold", b"live", b"trashed"))
    home.run_sweep()
    home.run("restore", live)
    home.run("delete", trashed, *deleted_ids, "--yes")
    before = snapshot_files(home.path / "attachments")
    home.run("trash", "empty", *deleted_ids, "--yes")
    assert read_stored_attachments(home) == [b"cold", b"live", b"trashed"]
    assert snapshot_files(home.path / "attachments") == before


def test_upload_name_cannot_escape_the_attachments_directory(home):
    session, path = add_session_with_attachment(home, name="notes.pdf")
    home.run_sweep()
    path.unlink()
    unsafe_fields = {"attachments": [f"{path.parent.name}/../../../../../escaped"]}
    edit_json(home.cold / "manifest.json", lambda manifest: manifest["entries"][session].update(unsafe_fields))
    remove_tree(home.path / "attachments")
    assert "lacks 1 attachment" in home.run("restore", session).err
    assert not list(home.path.rglob("escaped"))
