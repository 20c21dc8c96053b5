"""Builds the catalog entry of a session directory."""

import os

import msgspec

from pipeline.archive.catalog.model import Entry, FileRecord
from pipeline.dsh import names
from pipeline.dsh.directory import DirectorySnapshot, list_files, read_directory
from pipeline.dsh.facts import FACTS_VERSION, LogFacts
from pipeline.dsh.log import LogHeader, UnreadableSessionError
from pipeline.util import clock


def build_entry_from_header(directory: str, key: str) -> Entry:
    """Return an entry for `directory`, which has none, from its log. Raise UnreadableSessionError or OSError."""
    if os.path.islink(directory):
        raise UnreadableSessionError("the directory is a symlink")
    return build_entry_from_snapshot(directory, read_directory(directory, list_files(directory)), key)


def require_header(snapshot: DirectorySnapshot) -> LogHeader:
    """Return the log header in `snapshot`. Raise UnreadableSessionError if it could not be read."""
    if snapshot.facts.header is None:
        raise UnreadableSessionError(snapshot.facts.problem)
    return snapshot.facts.header


def build_entry_from_snapshot(directory: str, snapshot: DirectorySnapshot, key: str = "") -> Entry:
    """Return an entry whose project, directory name and workspace derive from the log header in `snapshot`."""
    header = require_header(snapshot)
    project, name = names.get_project_name(header.cwd), names.get_directory_name(header.id)
    entry = build_entry(directory, snapshot, key=key, project=project, name=name, now=clock.now_ms())
    # DSH itself groups sessions by cwd, and lists no subagent in a workspace.
    entry.workspace = None if header.origin == "subagent" else header.cwd
    return entry


def correct_from_member(entry: Entry, member: Entry) -> Entry:
    """Return `entry`, or `member` under the same key if they disagree. `member` is from a pack's own metadata."""
    if member.packed == entry.packed and not entry.has_conflicting_fields(member):
        return entry
    return msgspec.structs.replace(member, key=entry.key, dir_name=member.directory_name)


def apply_log_facts(entry: Entry, facts: LogFacts) -> Entry:
    """Return a copy of `entry` in which the fields that derive from the log's events are taken from `facts`."""
    header = facts.header
    return msgspec.structs.replace(
        entry,
        title=facts.title or "",
        cwd=facts.cwd or "",
        header_cwd=header.cwd if header and header.cwd != facts.cwd else msgspec.UNSET,
        last_prompt_at=facts.last_prompt_at,
        last_command_at=facts.last_command_at,
        parent=header.parent if header else None,
        side=bool(header and header.origin == "side"),
        facts_version=0 if facts.problem else FACTS_VERSION,
    )


def build_entry(directory: str, snapshot: DirectorySnapshot, *, key: str, project: str, name: str, now: int) -> Entry:
    """Return the entry for `directory` as `snapshot` describes it, frozen at time `now`."""
    header, status = snapshot.facts.header, os.stat(directory)
    records = {
        file: FileRecord(sha256=snapshot.digests.get(file), mode=state.mode, mtime_ns=state.mtime_ns)
        for file, state in snapshot.files.items()
    }
    records["."] = FileRecord(mode=status.st_mode & 0o7777, mtime_ns=status.st_mtime_ns)
    entry = Entry(
        key=key,
        project_dir=project,
        dir_name=name,
        frozen_at=now,
        size=snapshot.size,
        sha256=snapshot.digests.get(snapshot.log),
        session_id=names.parse_directory_name(name),
        created_at=header.created_at if header else None,
        files=msgspec.Raw(msgspec.json.encode(records)),
        attachments=None if snapshot.retry else snapshot.facts.attachments,
    )
    return apply_log_facts(entry, snapshot.facts)
