"""Cold roots in formats 1 and 2 are read as they are, migrated by the first write, and repaired if inconsistent."""

import json
import os

import pytest

from pipeline.archive.transaction import lock
from tests.support.corruption import add_session_with_image, flip_last_character
from tests.support.home import edit_json, snapshot_files
from tests.support.old_formats import (
    ARCHIVE_NAMES,
    assert_restores_exactly,
    assert_tiers_match,
    extract_home,
    list_expected_ids,
    list_trashed_ids,
)
from tests.support.packs import find_files_containing

CATALOG_FILES = ("manifest.json", "records.jsonl", "trash.json", "packs/packs.json")
PLAIN_ID, PACKED_ID = (f"session-0000000{number}-0000-4000-8000-00000000000{number}" for number in (3, 1))


@pytest.fixture(params=ARCHIVE_NAMES)
def old_home(request, tmp_path):
    return extract_home(request.param, tmp_path)


@pytest.fixture
def format_2_home(tmp_path):
    return extract_home("format-2", tmp_path)


def read_catalog_files(home):
    return {name: (home.cold / name).read_bytes() for name in CATALOG_FILES if (home.cold / name).exists()}


def test_older_format_is_read_without_modifying_the_catalog(old_home):
    before = read_catalog_files(old_home)
    old_home.run("verify")
    assert_tiers_match(old_home)
    assert old_home.search_ids("kestrel") == [PACKED_ID]
    assert read_catalog_files(old_home) == before


def test_dry_run_does_not_migrate(format_2_home):
    before = read_catalog_files(format_2_home)
    format_2_home.run("sweep", "--dry-run")
    assert read_catalog_files(format_2_home) == before


def test_first_write_migrates_to_one_catalog(old_home):
    old_home.run("reindex")
    assert read_catalog_files(old_home).keys() == {"manifest.json", "records.jsonl"}
    assert json.loads((old_home.cold / "manifest.json").read_bytes())["version"] == 3
    old_home.run("verify")
    assert_tiers_match(old_home)


def test_older_format_restores_exactly(old_home):
    assert_restores_exactly(old_home)


def test_repair_of_a_valid_older_format_changes_no_tier(old_home):
    old_home.run("verify", "--repair")
    assert_tiers_match(old_home)
    assert_restores_exactly(old_home)


def test_trash_of_an_older_format_is_emptied_without_residue(old_home):
    old_home.run("trash", "empty", "--yes")
    assert find_files_containing("boathouse", old_home.cold) == []


@pytest.mark.parametrize("session_id", [PLAIN_ID, PACKED_ID], ids=["plain", "packed"])
@pytest.mark.parametrize("field", ["projectDir", "dirName", "sessionId", "sha256"])
def test_flipped_bit_in_a_format_2_entry_is_reported_and_repaired(format_2_home, session_id, field):
    home = format_2_home

    def flip_field(manifest):
        value = manifest["entries"][session_id][field]
        manifest["entries"][session_id][field] = value[:-1] + chr(ord(value[-1]) ^ 1)

    edit_json(home.cold / "manifest.json", flip_field)
    home.run("verify", code=1)
    home.run("verify", "--repair")
    assert_tiers_match(home)
    assert_restores_exactly(home)


@pytest.mark.parametrize("file_name", ["manifest.json", "trash.json"])
def test_flipped_project_in_a_format_2_entry_is_corrected_by_the_migration(format_2_home, file_name):
    path = format_2_home.cold / file_name
    path.write_bytes(path.read_bytes().replace(b"--srv-demo-alpha--", b"--srv-demo-alphc--"))
    assert_restores_exactly(format_2_home)


def test_format_2_entry_that_was_not_refreshed_is_compared_with_its_pack_by_a_restore(format_2_home, monkeypatch):
    monkeypatch.setattr(lock, "refresh_entries", lambda store: None)  # as on a full disk
    flip_last_character(format_2_home.cold / "manifest.json", '"projectDir":"--srv-demo-alpha')
    assert "verify --repair" in format_2_home.run("restore", PACKED_ID, code=1).err


@pytest.mark.parametrize("is_refreshed", [True, False])
def test_flipped_attachment_in_a_format_2_entry_does_not_destroy_the_image(home, monkeypatch, is_refreshed):
    session_id, image = add_session_with_image(home)
    home.run_sweep()
    home.run("pack", "--all")
    image.unlink()
    flipped_digest = image.name[:-1] + chr(ord(image.name[-1]) ^ 1)
    edit_json(
        home.cold / "manifest.json",
        lambda manifest: manifest["entries"][session_id].update(attachments=[flipped_digest], factsVersion=0),
    )
    with monkeypatch.context() as patch:
        if not is_refreshed:
            patch.setattr(lock, "refresh_entries", lambda store: None)
        home.run("trash", "empty", "--yes")
    home.run("restore", session_id)
    assert image.exists()


def test_flipped_bit_in_a_format_2_entry_log_does_not_outrank_a_correct_manifest(format_2_home):
    log_path = format_2_home.cold / "records.jsonl"
    log_path.write_bytes(log_path.read_bytes().replace(b"--srv-demo", b"--srw-demo"))
    format_2_home.run("verify", "--repair")
    assert_restores_exactly(format_2_home)


def test_inconsistent_format_2_catalog_is_not_migrated(format_2_home):
    home = format_2_home
    flip_last_character(home.cold / "packs/packs.json", "session-00000004")
    before = snapshot_files(home.cold / "packs")
    assert "verify --repair" in home.run("trash", "empty", "--yes", code=2).err
    assert snapshot_files(home.cold / "packs") == before
    home.run("verify", "--repair")
    home.run("trash", "empty", "--yes")
    assert find_files_containing("boathouse", home.cold) == []


def test_repair_of_a_damaged_format_2_trash_file_undeletes_nothing(format_2_home):
    home = format_2_home
    os.truncate(home.cold / "trash.json", 40)
    home.run("verify", "--repair")
    assert home.get_cold_ids() == list_expected_ids(home, "cold")
    assert list_trashed_ids(home) == list_expected_ids(home, "trash")


def test_flipped_bit_in_a_format_2_trash_name_is_repaired(format_2_home):
    flip_last_character(format_2_home.cold / "trash.json", "Z-session-00000006")
    format_2_home.run("verify", code=1)
    format_2_home.run("verify", "--repair")
    assert_restores_exactly(format_2_home)


def test_repair_of_a_damaged_format_2_pack_index_creates_no_duplicate(format_2_home):
    os.truncate(format_2_home.cold / "packs/packs.json", 40)
    format_2_home.run("verify", "--repair")
    assert_tiers_match(format_2_home)
    assert_restores_exactly(format_2_home)
