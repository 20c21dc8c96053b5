"""Implements `show`."""

import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Annotated

import msgspec
from typer import Option

from pipeline.api import export, outline, read
from pipeline.cli import output
from pipeline.cli.command import CommandContext, define_command
from pipeline.cli.options import OneId, Tier, Unmasked
from pipeline.dsh.conversation import Message, format_arguments, release_text_after_use
from pipeline.notices.errors import InvalidInputError
from pipeline.search import matchers, snippets
from pipeline.search.query import parse_query
from pipeline.util import clock
from pipeline.util.formatting import format_count, strip_control_characters, to_single_line

_MESSAGES_BEFORE, _MESSAGES_AFTER = 5, 10
# A chunk ends at a line break if it can. Chunks are used so that a message of many megabytes is never copied at once.
_TEXT_CHUNK = re.compile(r".{1,1000000}(?:\n|\Z)|.{1,1000000}", re.DOTALL)


@define_command
def run_show(
    context: CommandContext,
    session: OneId,
    around: Annotated[
        int | None,
        Option("--around", metavar="N", min=0, help="The messages near this position, which a search gives."),
    ] = None,
    grep: Annotated[
        str | None, Option("--grep", metavar="WORDS", help="The messages that have these words, tool output included.")
    ] = None,
    last: Annotated[int | None, Option("--last", metavar="N", min=1, help="The last N messages.")] = None,
    as_outline: Annotated[
        bool, Option("--outline", help="The prompts, files changed and commands run, a line each with its position.")
    ] = False,
    tools: Annotated[bool, Option("--tools", help="Unfold tool calls and their output.")] = False,
    reasoning: Annotated[bool, Option("--reasoning/--no-reasoning", help="Include the model's reasoning.")] = True,
    paged: Annotated[bool, Option("--pager/--no-pager", help="On a terminal, a screen at a time.")] = True,
    tier: Tier = None,
    unmasked: Unmasked = False,
) -> bool:
    """Read a live or cold session as a conversation, without restoring it.

    Example: coldstore show session-5e55 --around 4
    """
    if sum(selector is not None for selector in (around, grep, last)) + as_outline > 1:
        raise InvalidInputError("Choose one of --around, --grep, --last and --outline.")
    transcript = read.open_transcript(context.open_store_for_read(), session, tier)
    if as_outline:
        return _show_outline(context, transcript, paged=paged, masked=not unmasked)
    highlights: Sequence[matchers.Matcher] = ()
    problems: Sequence[object] = ()
    messages: Iterable[Message]
    if grep is not None:
        if not (query := parse_query(grep)):
            raise InvalidInputError("--grep needs a word to look for.")
        messages, highlights = (
            transcript.grep_messages(query, masked=not unmasked),
            matchers.build_required_matchers(query, whole_word=False),
        )
    elif around is not None or last:
        result = read.read_window(
            transcript,
            at=around,
            before=last or _MESSAGES_BEFORE,
            after=_MESSAGES_AFTER + 1,
            tools=tools,
            reasoning=reasoning,
            masked=not unmasked,
        )
        messages, problems = result.data.messages, result.notices
        if around and around >= result.data.total and not problems:
            raise InvalidInputError(
                f"There is no message {around}: {transcript.id} has {result.data.total}, counted from 0."
            )
    else:
        messages = transcript.read_messages(tools=tools, masked=not unmasked)
    if not reasoning:
        messages = (message for message in messages if message.role != "reasoning")
    if context.json:
        output.write_json(export.render_json(transcript, messages))
    else:
        (output.page_lines if paged else output.print_lines)(
            _format_conversation(transcript, messages, tools, highlights)
        )
    output.print_warnings(*map(str, problems))
    return bool(problems)


def _show_outline(context: CommandContext, transcript: read.Transcript, *, paged: bool, masked: bool) -> bool:
    """Print the whole outline of `transcript`, and return whether its log is damaged."""
    result = outline.read_outline(transcript, limit=sys.maxsize, masked=masked)
    if context.json:
        document = transcript.get_metadata() | {"outline": msgspec.to_builtins(result.data.entries)}
        context.print_result(document, (), result.notices)
    else:
        (output.page_lines if paged else output.print_lines)(_format_outline(transcript, result.data))
        output.print_warnings(*map(str, result.notices))
    return bool(result.notices)


def _format_outline(transcript: read.Transcript, session_outline: outline.Outline) -> Iterator[str]:
    yield from _format_heading(transcript)
    yield ""
    if not session_outline.entries:
        yield "The session has no prompt, changed file or command."
    position_width, terminal_width = len(f"#{session_outline.total}"), output.get_terminal_width()
    for entry in session_outline.entries:
        position = f"#{entry.position}".rjust(position_width)
        line = output.truncate_text(f"{position}  {outline.format_entry_label(entry)}: {entry.text}", terminal_width)
        yield output.Styled(output.emphasize_text(line)) if entry.kind == "prompt" else line


def _format_heading(transcript: read.Transcript) -> Iterator[str]:
    yield output.Styled(output.emphasize_text(to_single_line(transcript.title or output.UNTITLED)))
    relation = "side conversation" if transcript.side else "subagent"
    parent_text = f"  {relation} of {transcript.parent}" if transcript.parent else ""
    yield to_single_line(f"{transcript.id}  {transcript.tier}  {transcript.cwd or ''}{parent_text}")


def _format_conversation(
    transcript: read.Transcript, messages: Iterable[Message], tools: bool, highlights: Sequence[matchers.Matcher]
) -> Iterator[str]:
    yield from _format_heading(transcript)
    is_empty = True
    for is_folded, group in groupby(
        release_text_after_use(messages), key=lambda message: message.role == "tool" and not (tools or message.text)
    ):
        is_empty = False
        if is_folded:
            calls = [f"{message.tool}{' (withdrawn)' if message.withdrawn else ''}" for message in group]
            yield ""
            yield to_single_line(
                f"[{format_count(len(calls), 'tool call')}: {', '.join(dict.fromkeys(calls))}; --tools unfolds]"
            )
        else:
            for message in group:
                speaker = output.emphasize_text(to_single_line(read.format_speaker(message)))
                yield ""
                yield output.Styled(f"{speaker}  {clock.format_local_minute(message.time)}  #{message.position}")
                yield from _format_body(message, tools, highlights)
    if is_empty and highlights:
        yield from ("", "No message has all the words.")


def _format_body(message: Message, tools: bool, highlights: Sequence[matchers.Matcher]) -> Iterator[str]:
    body = format_arguments(message.text) if message.role == "tool" else message.text
    matches_only = highlights and message.role in ("tool", "output") and not tools
    for match in _TEXT_CHUNK.finditer(body):
        chunk = strip_control_characters(match[0]).removesuffix("\n")
        for text in chunk.split("\n") if matches_only else [chunk]:
            spans = snippets.find_match_spans(text, highlights) if highlights else []
            if spans or not matches_only:
                yield output.Styled(textwrap.indent(snippets.highlight_spans(text, spans, output.emphasize_text), "  "))
