"""Implements `audit`, and renders its result as a table, Markdown or JUnit XML."""

import os
from collections.abc import Iterator
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from pipeline.batch.directory import read_batch
from pipeline.cli import output
from pipeline.cli.command import CommandContext, define_command
from pipeline.cli.options import BatchName
from pipeline.notices.errors import InvalidInputError
from pipeline.policy import layers
from pipeline.policy.validation import validate_policy
from pipeline.runner import audit as auditor
from pipeline.util import clock
from pipeline.util.formatting import escape_markdown, format_count, format_size, to_single_line


def locate_batch(context: CommandContext, name: str) -> Path:
    """Return the path of the batch `name`. A file needs no home.

    Here --policy is the policy to evaluate, so the home's own policy is the fallback for finding the batch.
    """
    if name != "last" and (os.path.exists(name) or name.endswith(".json") or os.sep in name):
        return Path(name).absolute()
    try:
        return context.open_store().batches.resolve_name(name)
    except InvalidInputError:
        if not context.policy:
            raise
        return replace(context, policy=None).open_store().batches.resolve_name(name)


@define_command
def run_audit(
    context: CommandContext,
    batch: BatchName,
    max_sessions: Annotated[
        int | None,
        Option("--max-sessions", min=0, metavar="N", help="Fail if more would be frozen, deleted or destroyed."),
    ] = None,
    max_bytes: Annotated[str | None, Option("--max-bytes", metavar="SIZE", help="The same for size, like 2GB.")] = None,
    output_format: Annotated[
        Literal["table", "json", "markdown", "junit"],
        Option("--format", metavar="FORMAT", case_sensitive=False, help="table, json, markdown or junit."),
    ] = "table",
) -> bool:
    """Check a batch against its schema, and every decision against its facts. It needs no DSH home.

    With --policy, it also fails on any move that this policy would not make.

    Example: coldstore audit last --max-sessions 500 --format markdown
    """
    try:
        max_byte_count = validate_policy({"maxLiveBytes": max_bytes}, "").max_live_bytes
    except InvalidInputError:
        raise InvalidInputError(f'--max-bytes "{max_bytes}" is not a size. Write it like 500MB or 2GiB.') from None
    policy = layers.load_policy_file(context.policy) if context.policy else None
    result = auditor.audit_batch(read_batch(locate_batch(context, batch)), policy, max_sessions, max_byte_count)
    render = {"markdown": _format_markdown, "junit": _format_junit}.get(output_format, _format_table)
    replace(context, json=context.json or output_format == "json").print_result(result, render(result))
    return not result.ok


def _format_summary(result: auditor.AuditResult) -> str:
    outcome = "passes" if result.ok else f"fails with {format_count(len(result.problems), 'problem')}"
    moves = f"{result.moves:,} of {format_count(result.sessions, 'session')} ({format_size(result.size)})"
    sentences = [f"Batch {result.batch} {outcome}.", f"It moves {moves}."]
    if result.deletions:
        amount = f"{format_count(result.deletions, 'cold session')} ({format_size(result.deletion_bytes)})"
        sentences.append(f"It moves {amount} to the trash.")
    if result.destructions:
        amount = f"{format_count(result.destructions, 'item')} ({format_size(result.destruction_bytes)})"
        sentences.append(f"It permanently destroys {amount} in the trash.")
    return " ".join([*sentences, _format_times(result)])


def _format_times(result: auditor.AuditResult) -> str:
    planned_time, evaluated_time = (
        clock.format_local_time(timestamp, "%Y-%m-%d %H:%M %z") for timestamp in (result.made_at, result.now)
    )
    return f"It was planned at {planned_time}" + (
        "." if planned_time == evaluated_time else f", as of {evaluated_time}."
    )


def _format_table(result: auditor.AuditResult) -> Iterator[str]:
    if result.problems:
        yield from output.format_table(
            ("Check", "Session", "Problem"),
            ((problem.check, output.abbreviate_id(problem.id or ""), problem.detail) for problem in result.problems),
        )
        yield ""
    yield _format_summary(result)


def _format_markdown(result: auditor.AuditResult) -> Iterator[str]:
    yield from ("## coldstore audit", "", _format_summary(result), "", "| Check | Session | Result |", "|---|---|---|")
    for check in result.checks:
        problems = [problem for problem in result.problems if problem.check == check]
        yield from (
            f"| {check} | {escape_markdown(problem.id or '')} | {escape_markdown(problem.detail)} |"
            for problem in problems
        )
        if not problems:
            yield f"| {check} | | passed |"


def _format_junit(result: auditor.AuditResult) -> Iterator[str]:
    failures = {problem.check for problem in result.problems}
    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield f'<testsuite name="coldstore audit {result.batch}" tests="{len(result.checks)}" failures="{len(failures)}">'
    for check in result.checks:
        lines = [
            to_single_line(f"{problem.id}: {problem.detail}" if problem.id else problem.detail)
            for problem in result.problems
            if problem.check == check
        ]
        failure = (
            f'<failure message="{format_count(len(lines), "problem")}">{escape(os.linesep.join(lines))}</failure>'
            if lines
            else ""
        )
        yield f'  <testcase classname="coldstore.audit" name="{check}">{failure}</testcase>'
    yield f"  <system-out>{_format_times(result)}</system-out>"
    yield "</testsuite>"
