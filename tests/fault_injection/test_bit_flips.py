"""A flipped bit in any file of the cold root is reported or harmless, and every session survives the repair."""

import random

import pytest

from tests.support.backups import Repository
from tests.support.corruption import add_session_with_image, flip_bit, flip_last_character
from tests.support.durability import Checkpoint
from tests.support.home import Home, snapshot_files
from tests.support.packs import generate_random_text

# The files of which the cold root has a second copy, or which are disposable.
REDUNDANT_FILES = [
    "manifest.json",
    "manifest.previous.json",
    "records.jsonl",
    "journal.json",
    "packs/*.tar.zst",
    "packs/*.parity",
    "index.sqlite",
    "restored.json",
    "stars.json",
    "read.json",
    "*.copy.json",
    "last-sweep.json",
    "last-verify.json",
    "batches/*.json",
    "cache/*.json",
]
# The files whose only other copy is in the backup.
UNIQUE_FILES = ["sessions/*/*.zstd", "trash/*/*.zstd", "attachments/*"]


def populate_cold_root(home):
    """Store a plain, a packed and a deleted session of each form, and an image. Return DSH's original files."""
    _, image = add_session_with_image(home)
    packed_id, restored_id, deleted_packed_id, deleted_plain_id = (
        home.add_session(generate_random_text(2000, seed)) for seed in range(4)
    )
    original_files = read_session_files(home)
    home.run_sweep()
    image.unlink()
    home.run("pack", packed_id, restored_id, deleted_packed_id)
    home.run("restore", restored_id)
    home.run("delete", deleted_packed_id, deleted_plain_id, "--yes")
    home.run("star", packed_id)
    home.run("verify")
    return original_files


def read_session_files(home):
    return snapshot_files(home.live, home.path / "attachments")


def list_tiers(home):
    """Return each cold session's id and star, and the names in the trash."""
    cold_rows = sorted((row["id"], row["starred"]) for row in home.run_json("list")["sessions"])
    return cold_rows, sorted(row["name"] for row in home.run_json("trash", "list")["sessions"] if not row["setAside"])


def assert_survives_bit_flips(home, scratch, pattern, original_files, flip_count):
    expected_contents = {path: content for path, (content, *_) in original_files.items()}
    expected_tiers, checkpoint = list_tiers(home), Checkpoint(home, scratch)
    generator = random.Random(pattern)
    for _ in range(flip_count):
        checkpoint.restore_snapshot()
        path = generator.choice(sorted(home.cold.glob(pattern)))
        flip_bit(path, int(generator.random() * path.stat().st_size), generator.randrange(8))
        if home.run("verify", code=None).code:
            home.run("verify", "--repair")
        assert list_tiers(home) == expected_tiers
        home.run("trash", "restore", *expected_tiers[1])
        home.run("restore", "--all")
        assert {path: content for path, (content, *_) in read_session_files(home).items()} == expected_contents


@pytest.mark.parametrize("pattern", REDUNDANT_FILES)
def test_flipped_bit_is_harmless_or_repaired_without_a_backup(home, tmp_path, pattern):
    original_files = populate_cold_root(home)
    if pattern == "journal.json":
        known_paths = read_session_files(home).keys()
        home.add_session()
        original_files |= {path: state for path, state in read_session_files(home).items() if path not in known_paths}
        for stage in ("scan", "classify", "plan", "move"):
            home.run("run", stage)
    assert_survives_bit_flips(home, tmp_path, pattern, original_files, flip_count=3)


@pytest.mark.posix("restic is not installed under Wine")
@pytest.mark.parametrize("pattern", [*UNIQUE_FILES, "backup.json"])
def test_flipped_bit_is_harmless_or_repaired_with_a_backup(home, tmp_path, pattern):
    original_files = populate_cold_root(home)
    home.run("backup", "init", *Repository(tmp_path).options)
    home.run("backup", "run")
    assert_survives_bit_flips(home, tmp_path, pattern, original_files, flip_count=1)


@pytest.mark.parametrize(("file_name", "text"), [("stars.json", '"ids":["s'), ("read.json", '"installedAt":1')])
def test_flipped_bit_in_a_mark_that_still_parses_stops_a_sweep_until_it_is_repaired(home, file_name, text):
    home.run("star", home.add_session())
    home.run_sweep()
    original_content = (path := home.cold / file_name).read_bytes()
    flip_last_character(path, text, bit=1)
    assert "verify --repair" in home.run("sweep", code=2).err
    home.run("verify", "--repair")
    assert path.read_bytes() == original_content


def test_flipped_bit_in_the_owner_file_is_reported_with_its_remedy(tmp_path):
    home = Home(tmp_path / "home", cold=tmp_path / "disk")
    session_id = home.add_session()
    home.run_sweep()
    flip_last_character(home.cold / "owner.json", "sessions")
    assert "init --adopt" in home.run("verify", code=2).err
    home.run("init", "--adopt")
    home.run("restore", session_id)


@pytest.mark.parametrize("commands", [[], [("pack", "--all")]], ids=["plain", "packed"])
def test_cache_document_with_a_flipped_bit_is_not_given_to_dsh(home, commands):
    damaged_id, intact_id = home.add_session(title="Kestrel"), home.add_session()
    home.run_sweep()
    flip_bit(home.cold / "projcache" / f"{damaged_id}.json", 20)
    for command in (*commands, ("restore", "--all")):
        home.run(*command)
    assert [path.stem for path in home.documents.iterdir()] == [intact_id]
