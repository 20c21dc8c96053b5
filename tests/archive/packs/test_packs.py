"""Packed sessions take far less disk, and are otherwise the same as plain ones."""

import hashlib
import json
import os
import random
import re
import subprocess

import pytest
import zstandard

from pipeline.archive import disk_space, ownership
from pipeline.archive.operations import pack
from pipeline.archive.packs import member, tar_stream
from pipeline.dsh import frames
from pipeline.policy.layers import GlobalOptions
from pipeline.util import clock
from pipeline.util.filesystem import hash_file
from tests import ROOT
from tests.support.corruption import corrupt_file, get_problem_kinds
from tests.support.disks import fill_disk, mount_tmpfs
from tests.support.durability import read_session_files
from tests.support.home import KEEP_NOTHING, Home, corrupt_byte, require_program, snapshot_files
from tests.support.memory import measure_peak_megabytes
from tests.support.packs import find_files_containing, generate_random_text, list_packs
from tests.support.sample_homes import DSH_SAMPLES
from tools.logs import compress_frame
from tools.prose import get_prose


def list_plain_keys(home):
    return {path.name for path in home.cold.glob("sessions/*")}


def decompress_frames(content):
    """Yield the decompressed bytes of each frame in `content`."""
    while content:
        stream = zstandard.ZstdDecompressor().decompressobj()
        yield stream.decompress(content)
        content = stream.unused_data


@pytest.fixture
def packing_home(any_home):
    any_home.set_policy(packAfterDays=0)
    return any_home


def test_sweep_packs_idle_sessions_and_reports_the_saved_bytes(home):
    home.policy_file.write_text("dryRun: false\nnotifyOnSweep: false\n", encoding="utf-8")
    shared = generate_random_text(100_000)
    for _ in range(20):
        home.write_log(home.build_log(days=31).add_event("request/header", tools=shared))
    recent = home.add_session(days=29)

    def measure_disk_bytes():
        files = (path for path in home.path.rglob("*") if path.is_file() and "projcache" not in str(path))
        return sum(path.stat().st_size for path in files)

    before, totals = measure_disk_bytes(), home.run_json("sweep")["totals"]
    assert totals["packed"] == 20
    assert list_plain_keys(home) == {recent}
    assert len(list_packs(home)) == 1
    for freed in (totals["freed"], home.run_json("status")["disk"]["savedBytes"]):
        assert freed == pytest.approx(before - measure_disk_bytes(), abs=30_000)
        assert freed > before / 2
    assert "less than its sessions did (20 of 21 cold sessions packed)" in home.run("status").out


def test_sweep_that_packs_nothing_reports_the_index_overhead(home):
    home.add_session()
    assert re.search(r"Disk use grew by [\d.]+ KB, index included", home.run("sweep").out)


@pytest.mark.parametrize("command", ["restore", "unpack"])
def test_every_file_is_restored_with_its_bytes_mode_and_time(packing_home, monkeypatch, command):
    home = packing_home
    monkeypatch.setattr(member, "_PART_BYTES", 300)
    home.set_policy(keepNamed=False)
    session, torn, foreign = home.add_session(id="job:夜间 " + "x" * 120), home.add_session(), home.add_session()
    home.add_session(id=session, generation=0, days=40)
    directory = home.get_directory(session)
    (directory / "notes" / "empty").mkdir(0o750, parents=True)
    (directory / "notes" / "entry.json").write_text("说明", encoding="utf-8")
    (directory / "notes" / "entry.json").chmod(0o440)
    os.truncate(home.get_log_file(torn), home.get_log_file(torn).stat().st_size - 7)
    with open(home.get_log_file(foreign), "ab") as log:
        line = b'{"type":"assistant/message","data":{"message":{"content":[{"type":"text","text":"%s"}]}}}\n'
        log.writelines([zstandard.compress(line % b"alien", 19), compress_frame(b""), compress_frame(line % b"native")])
    before = home.snapshot_dsh_files()
    directory_states = {path: path.stat() for path in (directory, *directory.glob("notes/**"))}
    home.run_sweep()
    assert not list_plain_keys(home)
    assert not snapshot_files(home.cold / "projcache")
    assert home.search_ids("--deep", "alien", "native") == [foreign]
    assert get_problem_kinds(home) == {}
    if command == "unpack":
        assert "unpacked 3, failed 0" in home.run("unpack", "--all").out
        assert get_problem_kinds(home) == {}
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == before
    assert not list_packs(home)
    assert not snapshot_files(home.cold / "staging")
    for path, status in directory_states.items():
        assert path.stat().st_mode == status.st_mode
        assert path.stat().st_mtime_ns == status.st_mtime_ns


@pytest.mark.parametrize("name", [*DSH_SAMPLES, "plugin-0.1.2"])
def test_packed_sample_is_restored_byte_for_byte(tmp_path, name):
    home = Home.from_sample(name, tmp_path)
    if name.startswith("plugin"):
        reference_home = Home.from_sample(name, tmp_path / "twin")
        home.run_installed("pack", "--all")
        reference_home.run("restore", "--all")
        home.run_installed("restore", "--all")
        assert [state[0] for state in read_session_files(home.live).values()] == [
            state[0] for state in read_session_files(reference_home.live).values()
        ]
    home.set_policy(**KEEP_NOTHING, packAfterDays=0)
    before = snapshot_files(home.live, home.documents)
    home.run_installed("sweep")
    assert not list_plain_keys(home)
    assert not snapshot_files(home.live)
    home.run_installed("verify")
    home.run_installed("restore", "--all")
    assert snapshot_files(home.live, home.documents) == before


def test_every_reader_gives_the_same_result_for_a_packed_session(home):
    home.set_policy(keepSubagents=False)
    parent = home.write_log(
        home.build_log("kestrel 索引")
        .add_title("T")
        .add_tool_call("bash", {"command": "ls"}, "listing")
        .add_answer("done")
    )
    home.add_session("sk-" + "a1B2" * 8, parent=parent)
    one_frame = home.build_log()
    one_frame.frames = [b"".join(one_frame.frames)]
    home.write_log(one_frame)
    home.run_sweep()
    lines = ["list", "search kestrel", "search --deep listing", f"show {parent} --tools", f"export {parent}", "usage"]
    lines += ["doctor --secrets", "verify", "restore --all --dry-run"]
    plain = [home.run(*line.split(), "--json", code=None) for line in lines]
    home.run("pack", "--all")
    assert not list_plain_keys(home)
    assert "unlisted" in plain[6].out
    assert [home.run(*line.split(), "--json", code=None) for line in lines] == plain
    home.run("reindex")
    home.run("undo", "last")
    assert len(home.get_live_ids()) == 3


def test_reader_follows_a_session_that_is_packed_repacked_or_unpacked_after_it_was_listed(home):
    session, other = home.add_session(), home.add_session(generate_random_text(50_000))
    home.run_sweep()
    store = ownership.open_store(GlobalOptions(str(home.path)))
    for lines in (["pack --all"], [f"restore {other}", "pack --all"], ["unpack --all"]):
        stored, before = store.get_stored_session(store.catalog.get_entries()[session]), list_packs(home)
        for line in lines:
            home.run(*line.split())
        assert list_packs(home) != before
        assert stored.open_log().header.id == session


def test_deleted_session_stays_in_its_pack_until_the_trash_is_emptied(packing_home):
    home = packing_home
    home.set_policy(retainDays=0, minIdleMs=0)
    deleted_id, kept_id = (
        home.add_session("xylograph", title="xylograph"),
        home.add_session(generate_random_text(50_000)),
    )
    before = home.snapshot_dsh_files()
    home.run_sweep()
    home.run("restore", deleted_id)
    home.run_sweep()
    home.run("delete", deleted_id, "--yes")
    assert home.get_cold_ids() == {kept_id}
    assert len(list_packs(home)) == 2
    assert get_problem_kinds(home, "--repair") == {}
    home.run("trash", "restore", deleted_id)
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == before
    home.run_sweep()
    home.run("restore", deleted_id)
    home.run_sweep()
    home.run("delete", deleted_id, "--yes")
    old = set(home.cold.glob("packs/*.zst*"))
    home.run("trash", "empty", "--yes")
    assert find_files_containing("xylograph", home.cold, home.path) == []
    assert not any(path.exists() for path in old)
    assert home.get_cold_ids() == {kept_id}
    assert get_problem_kinds(home) == {}


def test_session_in_the_trash_follows_its_pack_through_a_merge(home):
    home.set_policy(packAfterDays=0)
    session = home.add_session()
    before = read_session_files(home.get_directory(session))
    home.run_sweep()
    home.run("delete", session, "--yes")
    for _ in range(3):
        home.add_session()
        home.run_sweep()
    assert len(list_packs(home)) == 1
    home.run("trash", "restore", session)
    home.run("restore", session)
    assert read_session_files(home.get_directory(session)) == before


def test_pack_is_rewritten_once_a_third_of_it_is_dead(home):
    home.set_policy(packAfterDays=0)
    sessions = [home.add_session(generate_random_text(20_000, seed)) for seed in range(8)]
    home.run_sweep()
    first = list_packs(home)
    home.run("restore", *sessions[:2])
    home.run_sweep()
    assert list_packs(home) == first
    size = first[0].stat().st_size
    home.run("restore", sessions[2])
    home.run_sweep()
    assert [path.stat().st_size < 0.7 * size for path in list_packs(home)] == [True]
    assert get_problem_kinds(home) == {}


@pytest.mark.slow
def test_after_365_daily_sweeps_the_number_of_packs_follows_the_bytes(home, monkeypatch):
    monkeypatch.setattr(pack, "_MAX_PACK_BYTES", 400_000)
    monkeypatch.setattr(pack, "_SMALL_PACK_BYTES", 200_000)
    home.set_policy(packAfterDays=0, indexCold=False, keepBatches=2)
    for _ in range(365):
        home.add_session()
        home.run_sweep()
    pack_index = json.loads((home.cold / "manifest.json").read_bytes())["packs"]
    assert len(list_packs(home)) <= sum(pack["length"] for pack in pack_index.values()) / 200_000 + 3 < 20
    assert len(home.get_cold_ids()) == 365
    assert get_problem_kinds(home) == {}


def test_damaged_log_stays_a_plain_directory(home):
    damaged, _ = home.add_session(), home.add_session()
    home.run_sweep()
    corrupt_byte(home.get_log_file(damaged, "cold"))
    assert f"{damaged} stays unpacked" in home.run("pack", "--all", code=1).err
    assert list_plain_keys(home) == {damaged}
    assert get_problem_kinds(home) == {damaged: "corrupt"}


def test_pack_that_fails_verification_loses_nothing(home, monkeypatch):
    session = home.add_session(generate_random_text(5000))
    home.run_sweep()
    finish = tar_stream.TarWriter.finish_archive

    def finish_and_corrupt(writer):
        finish(writer)
        corrupt_byte(list_packs(home)[0], 900)

    monkeypatch.setattr(tar_stream.TarWriter, "finish_archive", finish_and_corrupt)
    assert "Nothing is lost" in home.run("pack", "--all", code=1).err
    assert list_plain_keys(home) == {session}
    assert not list_packs(home)
    assert get_problem_kinds(home) == {}


@pytest.mark.parametrize("command", ["restore", "unpack"])
def test_another_compressor_gives_the_same_lines_in_the_same_frames_and_says_so(home, monkeypatch, command):
    home.set_policy(packAfterDays=0)
    session = home.add_session(get_prose(1).generate_text(random.Random(1), 20_000, chinese=False))
    before = home.get_log_file(session).read_bytes()
    home.run_sweep()
    monkeypatch.setattr(
        frames.Recompressor, "compress_frame", lambda _, content, _has_size: zstandard.compress(content, 9)
    )
    assert "same lines in the same frames" in home.run(command, session).err
    assert get_problem_kinds(home) == {}
    home.run("restore", session, code=None)
    after = home.get_log_file(session).read_bytes()
    assert after != before
    assert list(decompress_frames(after)) == list(decompress_frames(before))


def test_this_zstd_still_compresses_as_dsh_does():
    """If this fails, earlier packs no longer come back with the same bytes. Say so in the changelog."""
    text = get_prose(1).generate_text(random.Random(1), 600_000, chinese=False) + get_prose(1).generate_code(
        random.Random(1), 300_000
    )
    encoded = b"".join(
        frames.Recompressor().compress_frame(text.encode()[-size:]) for size in (10, 2000, 100_000, 900_000)
    )
    assert hashlib.sha256(encoded).hexdigest() == "ba6ed1304c25004614e6bdd03503fb33df27cbaef247c4a2435eca2f26565645"


@pytest.mark.parametrize("damage_kind", ["bit", "sector", "cut"])
@pytest.mark.parametrize("suffix", ["", ".parity"])
def test_damage_anywhere_in_a_pack_or_its_parity_is_found_and_repaired(home, damage_kind, suffix):
    home.set_policy(packAfterDays=0, indexCold=False)
    for seed in range(5):
        home.add_session(generate_random_text(20_000, seed))
    home.run_sweep()
    path = list_packs(home)[0].with_name(list_packs(home)[0].name + suffix)
    original_bytes = path.read_bytes()
    for position in (0, 5, *random.Random(1).sample(range(len(original_bytes)), 4), len(original_bytes) - 1):
        corrupt_file(path, position, damage_kind)
        assert get_problem_kinds(home) == {None: "parity" if suffix else "pack"}, position
        assert get_problem_kinds(home, "--repair") == {}
        assert path.read_bytes() == original_bytes


def test_unrepairable_pack_restores_readable_members_and_reports_the_others(home):
    home.set_policy(packAfterDays=0)
    sessions = [home.add_session(generate_random_text(300_000, days), days=days) for days in range(50, 42, -1)]
    before = {session: read_session_files(home.get_directory(session)) for session in sessions}
    home.run_sweep()
    (pack,) = list_packs(home)
    for sector in range(8):
        corrupt_file(pack, pack.stat().st_size * 2 // 3 + sector * 9000, "sector")
    lost = get_problem_kinds(home, "--repair").keys() - {None}
    assert set(sessions[:4]).isdisjoint(lost)
    assert sessions[5] in lost
    for session in lost:
        assert home.run("show", session, code=1).err
    assert "Its pack is damaged" in home.run("restore", "--all", "--force", code=1).err
    assert {session_id: read_session_files(home.get_directory(session_id)) for session_id in home.get_live_ids()} == {
        session_id: files for session_id, files in before.items() if session_id not in lost
    }
    home.run("delete", *lost, "--yes")
    home.run("trash", "empty", "--yes")
    assert not list_packs(home)
    assert get_problem_kinds(home) == {}


@pytest.mark.parametrize(
    "other_lost_files", [[], ["records.jsonl"], ["manifest.previous.json", "records.jsonl", "run.lock"]]
)
def test_repair_rebuilds_the_catalog_from_the_packs_alone(packing_home, other_lost_files):
    home = packing_home
    home.set_policy(keepSubagents=False)
    parent, restored = home.add_session("kestrel"), home.add_session()
    home.add_session(generate_random_text(50_000), parent=parent)
    home.write_registry(workspaces={"/work/app": [parent]})
    before = home.snapshot_dsh_files()
    home.run_sweep()
    home.run("restore", restored)
    listed = home.run_json("list")
    for name in ("manifest.json", "index.sqlite", *other_lost_files):
        (home.cold / name).unlink(missing_ok=True)
    assert "verify --repair" in home.run("list", code=2).err
    home.run_installed("verify", "--repair")
    assert home.run_json("list") == listed
    assert home.search_ids("kestrel") == [parent]
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == before
    assert not list_packs(home)


def test_stale_manifest_loses_no_packed_session(home):
    home.set_policy(packAfterDays=0)
    first, restored = home.add_session(), home.add_session()
    home.run_sweep()
    older = (home.cold / "manifest.json").read_bytes()
    home.run("restore", restored)
    later = set()
    for _ in range(4):
        later.add(home.add_session())
        home.run_sweep()
    (home.cold / "manifest.json").write_bytes(older)
    assert "verify --repair" in home.run("restore", "--all", code=2).err
    assert "out of date" in home.run("doctor", code=1).out
    home.add_session()
    assert "verify --repair" in home.run("sweep", code=2).err
    assert get_problem_kinds(home, "--repair") == {}
    assert home.get_cold_ids() == {first, *later}


@pytest.mark.isolated
def test_insufficient_space_is_reported_and_loses_nothing(home, tmp_path, monkeypatch):
    monkeypatch.setattr(disk_space, "_LOW_DISK_BYTES", 0)  # or the reserve for a pack would fit one session
    disk = mount_tmpfs(tmp_path / "disk")
    home = Home(disk / "home")
    sessions = {home.add_session(generate_random_text(500_000, seed)) for seed in range(4)}
    home.set_policy(indexCold=False)
    before = home.snapshot_dsh_files()
    home.run_sweep()
    fill_disk(disk)
    assert "Not enough space to write a pack" in home.run("pack", "--all", code=1).err
    (disk / "filler").unlink()
    home.run("pack", "--all")
    fill_disk(disk)
    for verb in ("restore", "unpack"):
        assert "Not enough space" in home.run(verb, "--all", code=1).err
        assert home.get_cold_ids() == sessions
    (disk / "filler").unlink()
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == before


@pytest.mark.isolated
@pytest.mark.parametrize("line", ["restore --all", "delete ID --yes", "verify --repair"])
def test_packed_sessions_leave_a_cold_disk_with_no_byte_free(home, tmp_path, line):
    home = Home(home.path, cold=mount_tmpfs(tmp_path / "disk"))
    home.set_policy(packAfterDays=0, indexCold=False)
    sessions = [home.add_session(generate_random_text(500_000, seed)) for seed in range(4)]
    home.run_sweep()
    if line == "verify --repair":
        corrupt_file(list_packs(home)[0], 9000, "sector")
    fill_disk(home.cold)
    home.run(*line.replace("ID", sessions[0]).split())
    assert len(home.get_cold_ids()) == {"restore": 0, "delete": 3, "verify": 4}[line.split()[0]]
    assert get_problem_kinds(home) == {}


def test_pack_larger_than_what_is_held_in_memory_is_streamed(home, monkeypatch):
    monkeypatch.setattr(tar_stream, "_MAX_BUFFERED_BYTES", 40_000)
    home.set_policy(packAfterDays=0)
    sessions = [home.add_session(generate_random_text(30_000, seed), answer=f"omega{seed}") for seed in range(3)]
    before = home.snapshot_dsh_files()
    home.run_sweep()
    assert [home.search_ids("--deep", f"omega{seed}") for seed in range(3)] == [[session_id] for session_id in sessions]
    home.run("restore", sessions[0])
    home.run("restore", sessions[1])
    home.run("pack", "--all")
    home.run("verify")
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == before


@pytest.mark.posix("the manual's lines are for a POSIX shell")
def test_documented_commands_extract_a_log_with_zstd_and_tar_alone(home):
    require_program("zstd")
    home.set_policy(packAfterDays=0)
    log = home.build_log("kestrel", id="session-5e550001")
    home.add_session()
    home.write_log(log)
    with open(home.get_log_file(log.id), "ab") as file:
        file.write(zstandard.compress(b'{"type":"x"}\n'))
    home.run_sweep()
    page = (ROOT / "docs" / "formats.md").read_text("utf-8")
    (script,) = re.findall(r"```bash\n(.*?)```", page, re.DOTALL)
    subprocess.run(["sh", "-ec", script.replace("~/.dsh", str(home.path))], check=True)
    assert (home.path.parent / "conversation.jsonl").read_bytes() == b"".join(log.frames) + b'{"type":"x"}\n'


def test_each_sweep_scrubs_a_hash_range_and_a_month_covers_everything(home, monkeypatch):
    home.set_policy(indexCold=False)
    packed = home.add_session(generate_random_text(20_000))
    home.run_sweep()
    home.run("pack", packed)
    sessions = {home.add_session() for _ in range(8)}
    home.run_sweep()
    for session in sessions:
        corrupt_byte(home.get_log_file(session, "cold"))
    corrupt_file(list_packs(home)[0], 100, "bit")
    now, error_counts = clock.now_ms, []
    for days in range(0, 33, 4):
        monkeypatch.setattr(clock, "now_ms", lambda days=days: now() + days * clock.DAY_MS)
        error_counts.append(len(home.run_json("sweep", code=None)["errors"]))
    assert error_counts == sorted(error_counts)
    assert error_counts[0] == 0
    assert 0 < error_counts[4] < 9
    assert error_counts[-1] == 9
    assert home.run_json("status")["lastVerify"]["problems"] == 9


@pytest.mark.slow
@pytest.mark.posix("memory is measured with getrusage")
def test_log_of_a_gigabyte_is_packed_and_restored_in_300_mb(home):
    rng, prose, log = random.Random(1), get_prose(1), home.build_log()
    path, raw = home.get_log_file(home.write_log(log)), 0
    with open(path, "ab") as file:
        while raw < 1e9:
            log.frames.clear()
            log.add_tool_call("bash", {}, prose.generate_code(rng, 10_000)).add_event(
                "assistant/chunk", text="filler " * 60_000
            )
            raw += len(content := b"".join(log.flush().frames))
            file.write(compress_frame(content))
    digest = hash_file(path)
    home.set_policy(packAfterDays=0)
    for line in ("sweep", "verify", "search --deep omega", f"show {log.id}", "restore --all"):
        assert measure_peak_megabytes(home, *line.split()) < 300, line
        assert not list_plain_keys(home)
    assert hash_file(path) == digest
