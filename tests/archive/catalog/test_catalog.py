"""The catalog commits once for each operation, detects damage by its checksums, and is rebuilt exactly."""

import os
import shutil

import pytest
from msgspec.structs import replace

from pipeline.archive.catalog import entry_log
from pipeline.archive.catalog.catalog import Catalog
from pipeline.archive.catalog.checksum import NewerFormatError, read_record
from pipeline.archive.catalog.model import Manifest
from pipeline.notices.errors import InvalidInputError
from tests.support.corruption import add_session_with_image, flip_bit, flip_last_character
from tests.support.home import corrupt_byte
from tests.support.packs import find_files_containing, generate_random_text, list_packs

STORAGE_FORMS = pytest.mark.parametrize("pack_after_days", [None, 0], ids=["plain", "packed"])


def list_problems(home):
    return [(problem["id"], problem["kind"]) for problem in home.run_json("verify", code=None)["problems"]]


def list_tiers(home):
    trashed = home.run_json("trash", "list")["sessions"]
    cold_ids = sorted(row["id"] for row in home.run_json("list")["sessions"])
    return cold_ids, sorted((row["name"], row["from"], row["setAside"]) for row in trashed)


def read_manifest(home):
    return Catalog(home.cold).read_manifest()


def test_every_flipped_bit_in_a_manifest_is_damage(home, tmp_path):
    home.add_session()
    home.run_sweep()
    path = shutil.copy(home.cold / "manifest.json", tmp_path / "copy.json")
    for offset in range(path.stat().st_size):
        # The header has the version, and the trailer has the checksum's key.
        for bit in range(8) if offset < 16 or offset > path.stat().st_size - 26 else [offset % 8]:
            flip_bit(path, offset, bit)
            with pytest.raises(InvalidInputError) as raised:
                read_record(path, Manifest)
            assert not isinstance(raised.value, NewerFormatError)
            flip_bit(path, offset, bit)


def test_flipped_bit_in_any_byte_of_the_entry_log_is_damage(home):
    home.add_session()
    home.run_sweep()
    path = home.cold / "records.jsonl"
    for offset in range(path.stat().st_size - 1):
        flip_bit(path, offset, offset % 8)
        assert entry_log.replay_log(home.cold).damaged_line_numbers
        flip_bit(path, offset, offset % 8)


def test_torn_last_line_of_the_entry_log_is_not_damage(home):
    session_id = home.add_session()
    home.run_sweep()
    os.truncate(home.cold / "records.jsonl", (home.cold / "records.jsonl").stat().st_size - 9)
    assert list_problems(home) == []
    home.run("delete", session_id, "--yes")
    assert entry_log.replay_log(home.cold).manifest == read_manifest(home)


def test_manifest_saved_with_a_byte_order_mark_and_a_line_break_is_valid(home):
    home.add_session()
    home.run_sweep()
    path = home.cold / "manifest.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes() + b"\r\n")
    assert list_problems(home) == []
    home.run("restore", "--all")


def test_flipped_bit_in_the_journal_is_damage(home):
    home.add_session()
    before = home.snapshot_dsh_files()
    for stage in ("scan", "classify", "plan", "move"):
        home.run("run", stage)
    flip_last_character(home.cold / "journal.json", "--work")
    assert list_problems(home) == [(None, "manifest")]
    home.run("verify", "--repair")
    home.run("restore", "--all")
    assert home.snapshot_dsh_files().items() <= before.items()


@STORAGE_FORMS
@pytest.mark.parametrize("text", ['"projectDir":"--work', '"dirName":"session', '"entries":{"session'])
def test_flipped_bit_in_an_entry_is_reported_and_repaired(home, pack_after_days, text):
    home.set_policy(packAfterDays=pack_after_days)
    session_id = home.add_session()
    before = home.snapshot_dsh_files()
    home.run_sweep()
    flip_last_character(home.cold / "manifest.json", text)
    assert list_problems(home) == [(None, "manifest")]
    home.run("restore", "--all", code=2)
    home.run("verify", "--repair")
    assert list_tiers(home) == ([session_id], [])
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == before


def test_flipped_bit_in_an_attachment_digest_does_not_destroy_the_last_copy(home):
    _, image = add_session_with_image(home)
    digest = image.name
    home.run_sweep()
    image.unlink()
    digit_index = next(index for index, character in enumerate(digest) if character.isdigit())
    flip_last_character(home.cold / "manifest.json", f'"attachments":["{digest[: digit_index + 1]}')
    home.run("trash", "empty", "--yes", code=2)
    assert (home.cold / "attachments" / digest).exists()


def test_flipped_bit_in_the_pack_index_leaves_no_destroyed_text(home):
    home.set_policy(packAfterDays=0)
    deleted_id = home.add_session("xylograph")
    home.add_session(generate_random_text(50_000))
    home.run_sweep()
    home.run("delete", deleted_id, "--yes")
    path = home.cold / "manifest.json"
    flip_bit(path, path.read_bytes().rindex(deleted_id.encode()) + len(deleted_id) - 1)
    home.run("trash", "empty", "--yes", code=2)
    home.run("verify", "--repair")
    home.run("trash", "empty", "--yes")
    assert find_files_containing("xylograph", home.cold) == []


@STORAGE_FORMS
@pytest.mark.parametrize("command", ["restore", "delete", "trash restore", "unpack"])
def test_operation_commits_once(home, pack_after_days, command):
    home.set_policy(packAfterDays=pack_after_days)
    session_id = home.add_session()
    home.run_sweep()
    if command == "trash restore":
        home.run("delete", session_id, "--yes")
    if command == "unpack" and pack_after_days is None:
        command = "pack"
    generation = read_manifest(home).generation
    home.run(*command.split(), session_id, *(["--yes"] if command == "delete" else []))
    assert read_manifest(home).generation == generation + 1


def test_previous_manifest_is_kept(home):
    session_id = home.add_session()
    home.run_sweep()
    before = (home.cold / "manifest.json").read_bytes()
    home.run("restore", session_id)
    assert (home.cold / "manifest.previous.json").read_bytes() == before


@STORAGE_FORMS
def test_destruction_is_recorded_without_the_id_or_the_title(home, pack_after_days):
    home.set_policy(packAfterDays=pack_after_days)
    destroyed_id, _ = home.add_session(title="xylograph"), home.add_session()
    home.run_sweep()
    home.run("delete", destroyed_id, "--yes")
    assert [(item.entry.id, item.quarantined) for item in read_manifest(home).trash.values()] == [(destroyed_id, False)]
    home.run("trash", "empty", "--yes")
    assert read_manifest(home).is_destroyed(destroyed_id)
    assert entry_log.replay_log(home.cold).manifest.is_destroyed(destroyed_id)
    assert find_files_containing("xylograph", home.cold) == []
    assert find_files_containing(destroyed_id, home.cold) == []


def test_session_that_is_stored_again_is_no_longer_destroyed(home):
    session_id = home.add_session()
    home.run("delete", session_id, "--yes")
    home.run("trash", "empty", "--yes")
    home.add_session(id=session_id)
    home.run_sweep()
    assert not read_manifest(home).is_destroyed(session_id)


def test_destroying_one_of_two_copies_records_no_destruction(home):
    session_id = home.add_session()
    home.run_sweep()
    home.add_session("another conversation", id=session_id)
    home.run("delete", session_id, "--tier", "live", "--yes")
    home.run("trash", "empty", "--yes")
    assert not read_manifest(home).is_destroyed(session_id)


@STORAGE_FORMS
@pytest.mark.parametrize("fault", ["stale", "damaged", "lost"])
def test_repair_restores_the_tiers_of_the_last_commit(home, pack_after_days, fault):
    home.set_policy(packAfterDays=pack_after_days, retainDays=0, minIdleMs=0)
    refrozen = home.build_log()
    home.write_log(refrozen)
    restored_id, deleted_id, destroyed_id, undeleted_id = (home.add_session() for _ in range(4))
    home.add_session(generate_random_text(200_000))
    home.run_sweep()
    home.run("delete", undeleted_id, "--yes")
    path = home.cold / "manifest.json"
    older = path.read_bytes()
    home.run("delete", destroyed_id, "--yes")
    home.run("trash", "empty", destroyed_id, "--yes")
    home.run("trash", "restore", undeleted_id)
    home.run("restore", refrozen.id)
    home.write_log(refrozen.add_prompt("a later turn"))
    home.run_sweep()
    home.run("restore", restored_id)
    home.run("delete", deleted_id, "--yes")
    expected = list_tiers(home)
    path.unlink()
    if fault != "lost":
        path.write_bytes(older if fault == "stale" else older[:100])
    assert (None, "manifest") in list_problems(home)
    home.run("verify", "--repair")
    assert list_tiers(home) == expected


def test_manifest_that_lacks_only_a_deletion_is_stale(home):
    home.set_policy(packAfterDays=0)
    session_id = home.add_session()
    home.run_sweep()
    older = (home.cold / "manifest.json").read_bytes()
    home.run("delete", session_id, "--yes")
    (home.cold / "manifest.json").write_bytes(older)
    assert list_problems(home) == [(None, "manifest")]
    assert "verify --repair" in home.run("list").err
    assert "verify --repair" in home.run("restore", session_id, code=2).err


def test_repair_keeps_a_cold_session_whose_live_copy_was_deleted(home, tmp_path):
    home.set_policy(packAfterDays=0)
    session_id = home.add_session()
    directory = home.get_directory(session_id)
    shutil.copytree(directory, tmp_path / "copy")
    home.run_sweep()
    shutil.copytree(tmp_path / "copy", directory)
    home.run("delete", session_id, "--tier", "live", "--yes")
    for name in ("manifest.json", "manifest.previous.json"):
        (home.cold / name).unlink()
    home.run("verify", "--repair")
    assert home.get_cold_ids() == {session_id}


def test_damaged_entry_log_is_reported_and_rewritten(home):
    home.add_session()
    home.run_sweep()
    flip_last_character(home.cold / "records.jsonl", "--work")
    assert list_problems(home) == [(None, "manifest")]
    home.run("verify", "--repair")
    assert entry_log.replay_log(home.cold) == (read_manifest(home), [])


def test_verify_reports_a_corrupt_plain_session_in_the_trash(home):
    session_id = home.add_session()
    home.run("delete", session_id, "--yes")
    corrupt_byte(next(home.cold.glob("trash/*/*.zstd")))
    (problem,) = home.run_json("verify", code=1)["problems"]
    assert problem["id"] == session_id
    assert problem["kind"] == "corrupt"
    assert "in the trash" in problem["detail"]


def test_verify_reports_a_lost_pack_that_holds_only_trash(home):
    home.set_policy(packAfterDays=0)
    session_id = home.add_session()
    home.run_sweep()
    home.run("delete", session_id, "--yes")
    list_packs(home)[0].unlink()
    assert list_problems(home) == [(session_id, "missing")]


def test_verify_reports_a_damaged_attachment_of_a_session_in_the_trash(home):
    session_id, image = add_session_with_image(home)
    home.run_sweep()
    home.run("delete", session_id, "--yes")
    flip_bit(home.cold / "attachments" / image.name, 0)
    assert list_problems(home) == [(session_id, "attachment")]


def test_quarantined_count_in_the_header_follows_the_trash(home):
    session_id = home.add_session()
    home.run("delete", session_id, "--yes")
    catalog = Catalog(home.cold)
    assert not catalog.has_quarantined_items()
    with catalog.transaction() as manifest:
        manifest.trash = {name: replace(item, quarantined=True) for name, item in manifest.trash.items()}
    assert catalog.has_quarantined_items()
