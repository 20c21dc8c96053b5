"""The types of the catalog: entries, trash items, the pack index, the manifest and the journal."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import msgspec

from pipeline.documents import Document
from pipeline.dsh import names
from pipeline.util.clock import DAY_MS, get_last_active_time

FORMAT_VERSION = 3
# Leaves space for a suffix and the trash's time stamp within a file name's 255 bytes.
_MAX_KEY_LENGTH = 200
# A repair from an outdated copy of the catalog needs the recent records, or it reports those sessions as lost.
_DESTRUCTION_RECORD_MS = 30 * DAY_MS

Tier = Literal["live", "cold", "trash"]


class FileRecord(Document, kw_only=True, gc=False):
    """The digest, mode and modification time of one file. The cold disk may be unable to store the last two itself."""

    sha256: str | None = None
    mode: int
    mtime_ns: int


class PackLocation(msgspec.Struct, frozen=True, gc=False):
    """The byte range of one session in the decompressed tar of a pack."""

    pack: str
    offset: int
    length: int

    @property
    def group(self) -> tuple[str, int]:
        """Return the pack name and the offset, which identify the member and order reads."""
        return self.pack, self.offset


class ImportOrigin(Document, omit_defaults=True, gc=False):
    """The working directory and log digest that a session had before it was imported."""

    cwd: str | None
    sha256: str | None
    # `cwd` is the header's. This is the directory of the last `workspace-root/change`.
    changed_cwd: str | None = None


class Entry(Document, kw_only=True, gc=False):
    """The catalog record of one stored session."""

    # The plugin's fields. `sha256` is that of the newest log.
    key: str = msgspec.field(name="id", default="")
    project_dir: str
    dir_name: str = ""
    title: str | None = ""
    cwd: str | None = ""
    frozen_at: int = 0
    last_prompt_at: int | None = None
    size: int = msgspec.field(name="bytes", default=0)
    sha256: str | None = None
    projcache_doc: bool = False
    # The fields that coldstore added. An entry that the plugin wrote has none of them.
    session_id: str | None = None
    created_at: int | None = None
    last_command_at: int | None = None
    # By path within the directory; "." is the directory itself. Decoded on demand, since few commands need it.
    files: msgspec.Raw = msgspec.Raw(b"{}")
    batch: str | None = None
    # Set for a subagent, and for a side conversation, which also has `side`.
    parent: str | None = None
    side: bool = False
    # Set if the session changed its directory, so that `cwd` is not the header's.
    header_cwd: str | msgspec.UnsetType | None = msgspec.UNSET
    # The FACTS_VERSION with which the log was read.
    facts_version: int = 0
    # The workspace's directory and id. Since DSH 0.4 two workspaces can share a directory.
    workspace: str | None = None
    workspace_id: str | None = None
    packed: PackLocation | None = None
    # An image's digest, or an upload's `<digest>/<name>`. None until the log has been read for them.
    attachments: tuple[str, ...] | None = None
    imported: ImportOrigin | msgspec.UnsetType = msgspec.UNSET
    # The CRC-32 of the cache document when it was stored.
    document_checksum: int | msgspec.UnsetType = msgspec.UNSET
    # The time of the last restore, import or recovery. Expiry counts it as a use.
    renewed_at: int | msgspec.UnsetType = msgspec.UNSET
    # The batch that moved the session to the trash under `deleteAfterDays`.
    expired_by: str | msgspec.UnsetType = msgspec.UNSET

    @property
    def directory_name(self) -> str:
        """Return the name of the session's directory in the live root."""
        return self.dir_name or self.key.removeprefix("session-")

    @property
    def id(self) -> str:
        """Return the session id, which the Node plugin's entries record only in the directory name."""
        return self.session_id or names.parse_directory_name(self.directory_name)

    @property
    def initial_cwd(self) -> str | None:
        """Return the `cwd` in the log's header, which determines the project directory."""
        return self.cwd if self.header_cwd is msgspec.UNSET else self.header_cwd

    @property
    def active_at(self) -> int:
        """Return the time of the last activity, or of the freeze if none is recorded."""
        return get_last_active_time(self.created_at, self.last_prompt_at, self.last_command_at) or self.frozen_at

    @property
    def identity(self) -> tuple[str, int, str | None]:
        """Return a value that identifies one freeze of one session, regardless of its location and key."""
        return self.id, self.frozen_at, self.sha256

    def copy_as_renewed(self, timestamp: int) -> "Entry":
        """Return a copy for a session that was restored, imported or recovered at `timestamp`."""
        return msgspec.structs.replace(self, renewed_at=timestamp, expired_by=msgspec.UNSET)

    def get_file_records(self) -> dict[str, FileRecord]:
        """Return the file records by relative path. Raise ValueError if they are damaged."""
        return _decode_records(self.files)

    def has_conflicting_fields(self, other: "Entry") -> bool:
        """Return whether `other`, a second copy of this entry, differs in a field on which a restore depends."""
        if (self.identity, self.project_dir, self.directory_name) != (
            other.identity,
            other.project_dir,
            other.directory_name,
        ):
            return True
        if self.attachments is not None and not set(other.attachments or ()).issubset(self.attachments):
            return True
        try:
            return self.files != other.files and self.get_file_records() != other.get_file_records()
        except ValueError:
            return True


_decode_records = msgspec.json.Decoder(dict[str, FileRecord]).decode


class VersionedRecord(Document, kw_only=True):
    """A stored document with a format version."""

    version: int = FORMAT_VERSION


class TrashRecord(Document):
    """A session in the trash, with the tier from which it was deleted."""

    entry: Entry
    tier: Literal["live", "cold"]
    # Set if recovery moved the session to the trash, and the user did not delete it.
    quarantined: bool = msgspec.field(name="setAside", default=False)


class Pack(Document):
    """The index record of one pack. A member is dead only if `dead` lists it, never because no entry refers to it."""

    # The session id of each member, keyed by offset.
    members: dict[int, str]
    # The length of the tar in bytes.
    length: int
    # The offsets of the members that were restored, repacked or destroyed.
    dead: set[int] = set()
    # Whether its reproducible frames are known to be decompressed and its stream rows split, unlike in format 2.
    frames_checked: bool = False


class Manifest(VersionedRecord, kw_only=True):
    """The content of `manifest.json`: the cold entries, the trash and the pack index."""

    # Incremented by each commit. It is 0 in formats 1 and 2.
    generation: int = 0
    # Derived from `trash` on each commit, so that the file's header shows whether anything is quarantined.
    quarantined_count: int = 0
    entries: dict[str, Entry]
    # Keyed by name in the trash.
    trash: dict[str, TrashRecord] = {}
    packs: dict[str, Pack] = {}
    # The time of destruction, keyed by the SHA-256 of the session id, since the id itself must not be kept.
    destroyed: dict[str, int] = {}

    def copy(self) -> "Manifest":
        """Return a copy whose mappings and packs can be modified. Entries and trash items remain shared."""
        packs = {
            name: msgspec.structs.replace(pack, members=dict(pack.members), dead=set(pack.dead))
            for name, pack in self.packs.items()
        }
        return msgspec.structs.replace(
            self, entries=dict(self.entries), trash=dict(self.trash), packs=packs, destroyed=dict(self.destroyed)
        )

    def list_stored_entries(self) -> list[Entry]:
        """Return the entries of the cold tier and of the trash."""
        return [*self.entries.values(), *(item.entry for item in self.trash.values())]

    def is_destroyed(self, session_id: str) -> bool:
        """Return whether `trash empty` destroyed the last copy of `session_id`, and it was not stored again."""
        return hash_session_id(session_id) in self.destroyed

    def record_destruction(self, session_ids: Iterable[str], timestamp: int) -> None:
        """Record that the last copy of each of `session_ids` was destroyed at `timestamp`."""
        self.destroyed |= dict.fromkeys(map(hash_session_id, session_ids), timestamp)

    def prune_destructions(self, now: int) -> None:
        """Drop the records of destruction that a repair no longer needs at `now`. No backup may hold their sessions."""
        self.destroyed = {key: time for key, time in self.destroyed.items() if now - time < _DESTRUCTION_RECORD_MS}

    def is_dead(self, location: PackLocation) -> bool:
        """Return whether the pack index marks the member at `location` as dead."""
        return location.pack in self.packs and location.offset in self.packs[location.pack].dead

    def mark_dead(self, locations: Iterable[PackLocation | None]) -> None:
        """Mark the members at `locations` as dead. Each must have a durable copy elsewhere, or be destroyed."""
        for location in locations:
            if location and location.pack in self.packs:
                self.packs[location.pack].dead.add(location.offset)

    def list_empty_packs(self) -> list[str]:
        """Return the names of the packs whose members are all dead, and to which no entry refers."""
        names = {name for name, pack in self.packs.items() if pack.members.keys() <= pack.dead}
        if names:
            names -= {entry.packed.pack for entry in self.list_stored_entries() if entry.packed}
        return sorted(names)

    def find_inconsistent_members(self) -> dict[str, list[str]]:
        """Return, by pack, the ids of the members that are not either dead or referenced by exactly one entry."""
        references = defaultdict(list)
        for entry in self.list_stored_entries():
            if entry.packed:
                references[entry.packed.group].append(entry.id)
        inconsistent = defaultdict(list)
        for name, pack in self.packs.items():
            for offset, session_id in pack.members.items():
                if references.get((name, offset), []) != ([] if offset in pack.dead else [session_id]):
                    inconsistent[name].append(session_id)
        return dict(inconsistent)


def hash_session_id(session_id: str) -> str:
    """Return the key of `session_id` in `Manifest.destroyed`."""
    return hashlib.sha256(session_id.encode(errors="surrogatepass")).hexdigest()


class Move(Document, gc=False):
    """The journal record of one session's move between tiers."""

    entry: Entry
    source: Tier
    target: Tier
    # The session's name in the trash, also used for a cold copy that recovery has to quarantine.
    trash_name: str


class PackIntent(Document):
    """Packs that are being written. Their names start with `name`, and their `sources` are paths in the cold root."""

    name: str
    sources: list[str]


class Insertion(Document, gc=False):
    """The journal record of an imported or recovered session.

    It enters the trash if `trash_name` is set, and else the cold tier.
    """

    entry: Entry
    trash_name: str | None = None
    tier: Literal["live", "cold"] = "cold"
    quarantined: bool = msgspec.field(name="setAside", default=False)
    replaces: Entry | None = None


class Journal(VersionedRecord, kw_only=True):
    """The content of `journal.json`: the intent of an operation that is not yet committed."""

    started_at: int = msgspec.field(name="at")
    moves: list[Move] = []
    packing: list[PackIntent] = []
    unpacking: list[Entry] = []
    insertions: list[Insertion] = msgspec.field(name="arrivals", default=[])
    # The index records of the packs that contain the packed insertions.
    packs: dict[str, Pack] = {}


class KeyAllocator:
    """Allocates names that are unique ignoring case, so that the cold root survives a copy to any file system."""

    def __init__(self, used_names: Iterable[str]) -> None:
        self._used_names = set(map(str.lower, used_names))

    def allocate_key(self, requested_name: str) -> str:
        """Reserve and return `requested_name`, truncated and with a numeric suffix where necessary."""
        key, suffix = requested_name[:_MAX_KEY_LENGTH], 1
        while key.lower() in self._used_names:
            suffix += 1
            key = f"{requested_name[:_MAX_KEY_LENGTH]}-{suffix}"
        self._used_names.add(key if key.islower() else key.lower())  # Reusing `key` saves a string allocation.
        return key


_SAFE_NAME_PATTERN = re.compile(r"(?![A-Za-z]:|\.{1,2}$)[^/\\\x00]+")


class UnsafeNameError(OSError):
    """A stored name would resolve to a path outside its directory."""


def require_safe_name(name: str) -> str:
    """Return `name`. Raise UnsafeNameError unless it is a single path component."""
    if not _SAFE_NAME_PATTERN.fullmatch(name):
        raise UnsafeNameError(f'its record names "{name}", which would lead outside the root')
    return name
