"""Writes sessions as Markdown or JSON, in chunks, because a session may be larger than memory."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from pipeline.api import markdown
from pipeline.api.read import Transcript, create_transcript_opener, format_speaker
from pipeline.archive.catalog.model import KeyAllocator
from pipeline.archive.check import warnings
from pipeline.archive.export_staging import create_staging_directory
from pipeline.archive.session_lookup import list_all_sessions
from pipeline.archive.store import Store
from pipeline.dsh.conversation import Message, format_arguments, release_text_after_use
from pipeline.dsh.names import get_directory_name
from pipeline.dsh.session import ReadableSession
from pipeline.live import marks
from pipeline.notices import Notice
from pipeline.notices.errors import ColdstoreError
from pipeline.util import clock, formatting
from pipeline.util.filesystem import write_atomically
from pipeline.util.parallel import map_sessions_in_processes
from pipeline.util.paths import resolve_path

_MAIN_ROLES = ("user", "assistant", "summary")
_VERBATIM_ROLES = ("tool", "output")


@dataclass(frozen=True)
class ExportFormat:
    """The options of a text export: JSONL or Markdown, with or without tool calls, masked or not."""

    is_jsonl: bool
    tools: bool
    masked: bool

    def render_chunks(self, transcript: Transcript) -> Iterator[str]:
        """Yield the text of `transcript` in this format."""
        render = render_jsonl if self.is_jsonl else render_markdown
        return render(transcript, transcript.read_messages(tools=self.tools, masked=self.masked))


class ExportJob(NamedTuple):
    """One session to export. It can be sent to a worker process."""

    # The file name without its suffix, unique in any letter case.
    name: str
    open: Callable[[], Transcript]
    session: ReadableSession


def list_export_jobs(store: Store, tier: str | None) -> list[ExportJob]:
    """Return a job for each session of `tier`, or of both tiers. Sessions of one pack are adjacent."""
    stars, name_allocator = marks.load_stars(store), KeyAllocator(())
    sessions = sorted(
        list_all_sessions(store, tier), key=lambda located: (located.session.group or ("", 0), located.key)
    )
    return [
        ExportJob(
            name_allocator.allocate_key(get_directory_name(located.id)),
            create_transcript_opener(store, located, stars),
            located.session,
        )
        for located in sessions
    ]


def list_manifest_errors(store: Store, tier: str | None) -> list[Notice]:
    """Return the notices that say why the manifest may omit sessions of `tier`, or of both tiers."""
    return [] if tier == "live" else warnings.list_unlisted_warnings(store)


def write_file(store: Store, transcript: Transcript, path: Path, export_format: ExportFormat) -> None:
    """Write `transcript` to `path`, which stays as it was if the log cannot be read to its end."""
    with create_staging_directory(store, Path(resolve_path(path)).parent) as staging_directory:
        write_atomically(
            path, map(str.encode, export_format.render_chunks(transcript)), staging_directory=staging_directory
        )


def write_files(store: Store, jobs: list[tuple[ExportJob, Path]], export_format: ExportFormat) -> list[str]:
    """Write each session to its path. The paths share one directory. Return an error for each unreadable session."""
    if not jobs:
        return []
    with create_staging_directory(store, jobs[0][1].parent) as staging_directory:
        write = partial(_write_job, store, export_format, staging_directory)
        with closing(map_sessions_in_processes(write, jobs, lambda job: job[0].session, "Exporting")) as results:
            return sorted(error for _, error in results if error)


def _write_job(
    store: Store, export_format: ExportFormat, staging_directory: str, job: tuple[ExportJob, Path]
) -> str | None:
    session, path = job
    try:
        # The target of a link may be on another file system.
        if path.is_symlink():
            write_file(store, session.open(), path, export_format)
        else:
            content = map(str.encode, export_format.render_chunks(session.open()))
            write_atomically(path, content, durable=False, staging_directory=staging_directory)
    except ColdstoreError as error:
        return str(error)
    return None


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def render_json(transcript: Transcript, messages: Iterable[Message]) -> Iterator[str]:
    """Yield one JSON object with the transcript's metadata and a `messages` array."""
    yield _encode_json(transcript.get_metadata()).removesuffix("}") + ',"messages":['
    for index, message in enumerate(release_text_after_use(messages)):
        yield ("," if index else "") + "\n" + _encode_json(message)
    yield "\n]}\n"


def render_jsonl(transcript: Transcript, messages: Iterable[Message]) -> Iterator[str]:
    """Yield the transcript's metadata and then each message, as one JSON line each."""
    return (
        _encode_json(record) + "\n" for record in chain([transcript.get_metadata()], release_text_after_use(messages))
    )


def render_markdown(transcript: Transcript, messages: Iterable[Message]) -> Iterator[str]:
    """Yield a Markdown document with the transcript's metadata and a section for each message."""
    escape = formatting.escape_markdown
    yield (
        f"# {escape(transcript.title or '(untitled)')}\n\n"
        f"- Session: {escape(transcript.id)}\n"
        f"- Directory: {escape(transcript.cwd or 'none')}\n"
        f"- Created: {clock.format_local_minute(transcript.created_at)}\n"
    )
    if transcript.parent:
        yield f"- {'Side conversation' if transcript.side else 'Subagent'} of: {escape(transcript.parent)}\n"
    for message in release_text_after_use(messages):
        yield f"\n{'##' if message.role in _MAIN_ROLES else '###'} {escape(format_speaker(message))}\n"
        if message.text:
            yield from ("\n", _format_body(message), "\n")


def _format_body(message: Message) -> str:
    text = formatting.strip_control_characters(
        format_arguments(message.text) if message.role == "tool" else message.text
    )
    return markdown.format_code_block(text) if message.role in _VERBATIM_ROLES else markdown.escape_prose(text)
