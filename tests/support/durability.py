"""Checks the invariants that must hold for a home at every instant, and after recovery."""

import io
import json
import shutil
import stat
import tarfile
from itertools import repeat
from pathlib import Path

import zstandard

from pipeline.dsh import names
from tests.support.home import snapshot_files
from tools.logs import compress_frame


def read_session_files(directory):
    """Return the bytes, mode and mtime of each file in `directory` but the lock file, keyed by relative path."""
    files = {Path(path).relative_to(directory).as_posix(): state for path, state in snapshot_files(directory).items()}
    files.pop(names.LOCK_FILE, None)
    return files


def _read_json_field(path, key):
    return json.loads(path.read_bytes())[key] if path.exists() else {}


def _encode_part(part, body):
    contents = [body.read(size) for size in part["frames"] or ()]
    return b"".join(map(compress_frame, contents, part.get("hasContentSize") or repeat(False))) + body.read()


def _read_pack_members(pack):
    """Yield the offset, session id and files of each member of `pack`, or nothing if the pack is truncated.

    The files are reconstructed without the product's pack reader, so that a fault in it cannot hide a loss.
    """
    stream = zstandard.ZstdDecompressor().decompressobj()
    content = stream.decompress(pack.read_bytes())
    with tarfile.open(fileobj=io.BytesIO(content if stream.eof else bytes(1024))) as tar:
        parts = []
        for item in tar:
            parts.append((item.offset, tar.extractfile(item).read()))
            if item.name.endswith("/entry.json"):
                metadata = json.loads(parts[-1][1])["recipe"]
                bodies = (io.BytesIO(body) for _, body in parts)
                files = {}
                for file in metadata["files"]:
                    pieces = map(_encode_part, file["parts"], bodies)
                    record = file["record"]
                    files[file["name"]] = b"".join(pieces), stat.S_IFREG | record["mode"], record["mtimeNs"]
                files.pop(names.LOCK_FILE, None)
                yield parts[0][0], metadata["entry"]["sessionId"], files
                parts = []


def _list_packed_copies(cold):
    """Yield the session id, tier and files of each pack member that is not marked dead.

    The tier is None if no manifest entry refers to the member.
    """
    entries = [("cold", entry) for entry in _read_json_field(cold / "manifest.json", "entries").values()]
    entries += [("trash", item["entry"]) for item in _read_json_field(cold / "manifest.json", "trash").values()]
    tiers = {(entry["packed"]["pack"], entry["packed"]["offset"]): tier for tier, entry in entries if entry["packed"]}
    pack_index = _read_json_field(cold / "manifest.json", "packs")
    for pack in cold.glob("packs/*.tar.zst"):
        name = pack.name.removesuffix(".tar.zst")
        for offset, session_id, files in _read_pack_members(pack):
            if offset not in pack_index.get(name, {}).get("dead", ()):
                yield session_id, tiers.get((name, offset)), files


class IntegrityOracle:
    """Records the live sessions of `home` on construction, and compares later states with that record."""

    def __init__(self, home):
        self.home = home
        self.files = {
            session_id: read_session_files(home.get_directory(session_id)) for session_id in home.get_live_ids()
        }
        self.documents = snapshot_files(home.documents)
        # Locking creates the lock file in a directory from an older DSH, which changes the directory's mtime.
        self._directory_states = self._stat_live_directories(
            session_id for session_id in self.files if (home.get_directory(session_id) / names.LOCK_FILE).exists()
        )

    def _stat_live_directories(self, session_ids):
        statuses = {session_id: self.home.get_directory(session_id).stat() for session_id in session_ids}
        return {session_id: (status.st_mode, status.st_mtime_ns) for session_id, status in statuses.items()}

    def _list_copies(self, session_id):
        """Return the tier and the files of each copy of the session that contains a log."""
        directories_by_tier = {
            "live": self.home.live.glob(f"*/{session_id}"),
            "cold": self.home.cold.glob(f"sessions/{session_id}"),
        }
        directories_by_tier["trash"] = self.home.cold.glob(f"trash/*Z-{session_id}")
        copies = [
            (tier, read_session_files(directory))
            for tier, directories in directories_by_tier.items()
            for directory in directories
        ]
        copies += [
            (tier, files) for packed_id, tier, files in _list_packed_copies(self.home.cold) if packed_id == session_id
        ]
        return [(tier, files) for tier, files in copies if names.filter_log_names(files)]

    def assert_nothing_is_lost(self):
        """Assert that each session has a complete copy, and that no live copy is partial.

        This holds before recovery.
        """
        for session_id, original in self.files.items():
            copies = self._list_copies(session_id)
            assert any(original.items() <= files.items() for _, files in copies), f"no complete copy of {session_id}"
            for files in (files for tier, files in copies if tier == "live"):
                assert all(files[log][0] == original[log][0] for log in names.filter_log_names(files)), (
                    f"the live tier has a partial log of {session_id}"
                )
                assert names.filter_log_names(original)[-1] in files, (
                    f"the live copy of {session_id} lacks its newest generation"
                )

    def assert_recovered(self):
        """Assert that each session has exactly one intact copy, and return the tiers, keyed by session id."""
        tiers = {}
        for session_id, original in self.files.items():
            ((tiers[session_id], files),) = self._list_copies(session_id)
            assert files == original
        cold_ids = {session_id for session_id, tier in tiers.items() if tier == "cold"}
        assert self.home.run_json("verify")["problems"] == []
        assert not (self.home.cold / "journal.json").exists()
        assert self.home.get_cold_ids() == cold_ids
        assert cold_ids == set(self.home.search_ids("hello"))
        return tiers

    def assert_all_restorable(self):
        """Restore every session, and assert that the live tier equals the recorded state."""
        for item in self.home.run_json("trash", "list")["sessions"]:
            self.home.run("trash", "restore", item["name"], code=None)
        self.home.run("restore", "--all", code=None)
        assert set(self.assert_recovered().values()) == {"live"}
        assert snapshot_files(self.home.documents) == self.documents
        assert self._stat_live_directories(self._directory_states) == self._directory_states


class Checkpoint:
    """A copy of a home and its cold root, stored in the directory `scratch`."""

    def __init__(self, home, scratch):
        roots = [home.path] if home.path in home.cold.parents else [home.path, home.cold]
        self._copies = {root: scratch / f"checkpoint-{index}" for index, root in enumerate(roots)}
        for root, copy in self._copies.items():
            shutil.copytree(root, copy)

    def restore_snapshot(self):
        """Replace the home and its cold root with the copy."""
        for root, copy in self._copies.items():
            shutil.rmtree(root)
            shutil.copytree(copy, root)
