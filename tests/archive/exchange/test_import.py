"""Tests imports from bundles and cold roots, including path mappings and invalid input."""

import hashlib
import json
import stat
import zipfile

import pytest
import zstandard

from pipeline.archive.exchange.path_mapping import apply_mappings, parse_mappings
from pipeline.dsh import names
from pipeline.util.filesystem import remove_tree
from tests.support.attachments import add_session_with_attachment
from tests.support.bundles import export_bundle, read_home_contents
from tests.support.home import Home, corrupt_byte, snapshot_files


@pytest.fixture
def target_home(tmp_path):
    return Home(tmp_path / "other")


def run_import(home, *arguments, code=0):
    return {session["id"]: session["outcome"] for session in home.run_json("import", *arguments, code=code)["sessions"]}


def read_log_lines(path):
    with path.open("rb") as file:
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True).read().splitlines()


@pytest.mark.parametrize("form", ["live", "cold", "packed"])
def test_bundle_carries_a_family_with_its_attachments_byte_for_byte(home, target_home, form):
    home.set_policy(keepSubagents=False, packAfterDays=0 if form == "packed" else None)
    parent, _ = add_session_with_attachment(home)
    child, _ = add_session_with_attachment(home, b"a report", name="报告.pdf", parent=parent)
    before = read_home_contents(home)
    home.add_session("unrelated")
    if form != "live":
        home.run_sweep()
    path = export_bundle(home, child)
    assert run_import(target_home, path) == {parent: "imported", child: "imported"}
    assert set(target_home.search_ids("hello")) == {parent, child}
    assert target_home.run_json("verify")["problems"] == []
    unchanged = snapshot_files(target_home.cold / "sessions"), (target_home.cold / "manifest.json").read_bytes()
    assert set(run_import(target_home, path).values()) == {"present"}
    assert (
        snapshot_files(target_home.cold / "sessions"),
        (target_home.cold / "manifest.json").read_bytes(),
    ) == unchanged
    target_home.run("restore", parent)
    assert read_home_contents(target_home) == before
    assert set(run_import(target_home, path).values()) == {"present"}


def test_cold_root_is_imported_without_its_stars_or_trash_and_is_only_read(home, target_home):
    home.set_policy(packAfterDays=60, keepStarred=False)
    (packed, _), plain = add_session_with_attachment(home, days=90), home.add_session()
    before, deleted = read_home_contents(home), home.add_session(days=90)
    home.run("star", plain)
    home.run_sweep()
    home.run("delete", deleted, "--yes")
    untouched = snapshot_files(home.path)
    assert run_import(target_home, home.cold) == {packed: "imported", plain: "imported"}
    assert snapshot_files(home.path) == untouched
    assert target_home.run_json("list", "--starred")["sessions"] == []
    target_home.run("restore", "--all")
    assert read_home_contents(target_home) == before


@pytest.mark.parametrize("compressed", [True, False])
def test_map_changes_the_headers_cwd_alone_and_keeps_the_original_digest(home, target_home, tmp_path, compressed):
    log = home.build_log(cwd=(old := "C:\\Users\\李\\Code\\app")).add_answer("Done.")
    session = home.write_log(log, compressed=compressed)
    home.write_log(home.build_log(id=session, cwd=old, generation=0), compressed=compressed)
    (home.documents / f"{session}.json").write_text(json.dumps({"record": {"identity": {"cwd": old}}}))
    (new := tmp_path / "代码" / "app").mkdir(parents=True)
    path, digest = export_bundle(home), hashlib.sha256(home.get_log_file(session).read_bytes()).hexdigest()
    assert "does not exist here" in target_home.run("import", path).err
    assert target_home.run("import", path, "--map", f"c:/users/李/code/={new.parent}").err == ""
    assert (
        run_import(target_home, path) == run_import(target_home, path, "--map", f"{old}={new}") == {session: "present"}
    )
    (entry,) = json.loads((target_home.cold / "manifest.json").read_bytes())["entries"].values()
    assert entry["imported"] == {"cwd": old, "sha256": digest}
    target_home.run("restore", session)
    assert target_home.get_directory(session).parent.name == names.get_project_name(str(new))
    for source_log in home.get_directory(session).glob("*.jsonl*"):
        pair = source_log, target_home.get_directory(session) / source_log.name
        (header, *events), (mapped_header, *mapped_events) = (
            read_log_lines(log_path) if compressed else log_path.read_bytes().splitlines() for log_path in pair
        )
        assert json.loads(mapped_header) == json.loads(header) | {"cwd": str(new)}
        assert mapped_events == events
    assert json.loads((target_home.documents / f"{session}.json").read_bytes())["record"]["identity"] == {
        "cwd": str(new)
    }
    assert [
        finding for finding in target_home.run_json("doctor", code=None)["findings"] if finding["severity"] == "error"
    ] == []


@pytest.mark.parametrize(
    ("cwd", "expected"),
    [
        ("/work", "/new"),
        ("/work/a b/c", "/new/a b/c"),
        ("/work/deep/x", "D:\\deeper\\x"),
        ("/workshop", None),
        ("/WORK", None),
        ("/a=b/c", "/c=d/c"),
        ("\\\\NAS\\Share\\Team\\App", "/mnt/Team/App"),
        ("e:\\App", "/App"),
    ],
)
def test_longest_mapping_applies_to_whole_path_components(cwd, expected):
    maps = parse_mappings(["/work/=/new/", "/work/deep=D:/deeper", "/a=b=/c=d", "//nas/share=/mnt", "E:\\=/"])
    assert apply_mappings(maps, cwd) == expected


@pytest.mark.parametrize("packed", [False, True])
def test_longer_copy_replaces_a_shorter_one_and_a_diverged_one_is_refused_by_name(home, target_home, packed):
    log = home.build_log().add_answer("One.")
    target_home.write_log(log)
    target_home.set_policy(packAfterDays=0 if packed else None)
    target_home.run_sweep()
    shorter = export_bundle(target_home).rename(home.path.with_name("shorter.zip"))
    session = home.write_log(log.add_prompt("wombats").add_answer("Two."))
    assert run_import(target_home, export_bundle(home)) == {session: "replaced"}
    assert target_home.search_ids("wombats") == [session]
    assert run_import(target_home, shorter) == {session: "present"}
    log.frames.pop()
    home.write_log(log.add_answer("Another two."))
    fresh, before = home.add_session(), snapshot_files(target_home.cold / "sessions")
    refusal = target_home.run("import", export_bundle(home), code=1)
    assert f"{session} has diverged" in refusal.err
    assert target_home.get_cold_ids() == {session, fresh}
    assert before.items() <= snapshot_files(target_home.cold / "sessions").items()
    assert target_home.run_json("verify")["problems"] == []
    assert len(list(target_home.cold.glob("sessions/*"))) == 2
    assert not list(target_home.cold.glob("packs/*.zst"))


def test_copy_that_dsh_has_upgraded_replaces_the_old_one_and_a_live_one_is_never_touched(home, target_home):
    log = home.build_log(generation=0).add_answer("One.")
    session = home.write_log(log)
    target_home.write_log(log)
    home.add_session(id=session)
    before = target_home.snapshot_dsh_files()
    assert "is live here" in target_home.run("import", export_bundle(home), code=1).err
    assert target_home.snapshot_dsh_files() == before
    target_home.run_sweep()
    assert run_import(target_home, export_bundle(home)) == {session: "replaced"}


def test_replaced_copy_with_a_file_of_its_own_goes_to_the_trash(home, target_home):
    session = target_home.write_log(log := home.build_log())
    (target_home.get_directory(session) / "notes.txt").write_bytes(b"mine")
    target_home.run_sweep()
    home.write_log(log.add_answer("More."))
    assert run_import(target_home, export_bundle(home)) == {session: "replaced"}
    assert [path.read_bytes() for path in target_home.cold.glob("trash/*/notes.txt")] == [b"mine"]
    assert len(target_home.run_json("list")["sessions"]) == 1


def test_damaged_session_and_lost_attachment_are_named_and_stop_nothing_else(home, target_home):
    (attachment_owner, _), damaged = add_session_with_attachment(home), home.add_session()
    home.run_sweep()
    remove_tree(home.path / "attachments")
    remove_tree(home.cold / "attachments")
    corrupt_byte(home.get_log_file(damaged, "cold"))
    for result in (
        home.run("export", "--all", "--out", "all.zip", code=1),
        target_home.run("import", home.cold, code=1),
    ):
        assert f"{attachment_owner} lacks 1 attachment" in result.err
        assert f": {damaged}. " in result.err
    assert target_home.get_cold_ids() == {attachment_owner}


def create_member_adder(name, content=b"x", mode=stat.S_IFREG, method=zipfile.ZIP_STORED):
    def corrupt_bundle(path):
        info = zipfile.ZipInfo("placeholder")
        info.filename, info.external_attr = name, mode << 16
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(info, content, method)

    return corrupt_bundle


def create_manifest_editor(old, new):
    def corrupt_bundle(path):
        with zipfile.ZipFile(path) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content.replace(old, new) if name == "manifest.json" else content)

    return corrupt_bundle


BUNDLE_FAULTS = {
    "truncated": (lambda path: path.write_bytes(path.read_bytes()[:-30]), "truncated"),
    "empty": (lambda path: path.write_bytes(b""), "truncated"),
    "flipped": (lambda path: corrupt_byte(path, 200), "damaged"),
    "parent directory": (create_member_adder("sessions/../../escaped"), "lead outside"),
    "absolute": (create_member_adder("/escaped"), "lead outside"),
    "drive": (create_member_adder("C:/escaped"), "lead outside"),
    "backslash": (create_member_adder("sessions/a/..\\..\\escaped"), "lead outside"),
    "link": (create_member_adder("sessions/a/link", b"elsewhere", stat.S_IFLNK), "holds a link"),
    "bomb": (
        lambda path: create_member_adder("zeros", bytes(80 << 20), method=zipfile.ZIP_DEFLATED)(path),
        "past the limit",
    ),
    "entry": (create_manifest_editor(b"--work-app--", b"../escaped"), "lead outside"),
    "newer": (create_manifest_editor(b'"version":2', b'"version":9'), "newer than this coldstore"),
    "invalid manifest": (create_manifest_editor(b'"entries"', b'"things"'), "its manifest"),
}


@pytest.mark.parametrize("fault", BUNDLE_FAULTS)
def test_bad_bundle_is_refused_and_changes_nothing(home, target_home, tmp_path, fault):
    home.add_session()
    home.add_session()
    target_home.add_session(id="session-0123abcd")
    target_home.run_sweep()
    corrupt_bundle, cause = BUNDLE_FAULTS[fault]
    corrupt_bundle(path := export_bundle(home))
    before = snapshot_files(tmp_path)
    assert cause in target_home.run("import", path, code=2).err
    assert {name: state[0] for name, state in snapshot_files(tmp_path).items()} == {
        name: state[0] for name, state in before.items()
    }


def test_missing_source_is_refused(home):
    assert "does not exist" in home.run("import", "absent.zip", code=2).err


def test_directory_that_is_not_a_source_is_refused(home, tmp_path):
    assert "neither a bundle" in home.run("import", tmp_path, code=2).err


def test_mapping_without_a_separator_is_refused(home, tmp_path):
    assert "OLD=NEW" in home.run("import", tmp_path, "--map", "/only", code=2).err


@pytest.mark.parametrize("name", ["v4-0.2.1rc2", "uncompressed", "upgraded-v0-to-v4", "v0-0.1.1rc1"])
def test_homes_that_dsh_wrote_survive_a_bundle_round_trip(target_home, tmp_path, name):
    home = Home.from_sample(name, tmp_path)
    before = {path: content for path, content in read_home_contents(home).items() if "session.lock" not in path}
    target_home.run("import", export_bundle(home))
    target_home.run("restore", "--all")
    assert {
        path: content for path, content in read_home_contents(target_home).items() if "session.lock" not in path
    } == before
