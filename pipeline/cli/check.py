"""Implements `doctor`, `verify` and `reindex`, which find and repair faults."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated

from typer import Option

from pipeline.api import maintenance, reports
from pipeline.archive.backup.state import BackupStatus, get_backup_status
from pipeline.archive.check.verify import VerifyResult
from pipeline.cli import output
from pipeline.cli.command import CommandContext, define_command
from pipeline.reports.findings import Finding
from pipeline.util.formatting import format_count, to_single_line


@define_command
def run_doctor(
    context: CommandContext,
    secrets: Annotated[bool, Option("--secrets", help="Also name the sessions that hold credentials.")] = False,
) -> bool:
    """Look for what is wrong with the home, and say how to repair it. It changes nothing, and exits 1 on an error.

    Example: coldstore doctor --secrets
    """
    findings = reports.run_doctor(store := context.open_store(), secrets=secrets).data
    backup = get_backup_status(store)
    context.print_result({"findings": findings, "backup": backup}, _format_findings(findings, backup))
    return any(finding.severity == "error" for finding in findings)


def _format_findings(findings: list[Finding], backup: BackupStatus | None) -> Iterator[str]:
    for (severity, kind, remedy), group in groupby(
        findings, key=lambda finding: (finding.severity, finding.kind, finding.remedy)
    ):
        yield f"{severity}: {kind}"
        yield from (
            "  " + to_single_line(f"{finding.id}: {finding.detail}" if finding.id else finding.detail)
            for finding in group
        )
        yield from (f"  Remedy: {remedy}", "")
    if backup and backup.at:
        yield f"The last backup was made {backup.format_age()} ago."
    totals = Counter(finding.severity for finding in findings)
    yield (
        ", ".join(format_count(count, severity) for severity, count in totals.items()) + "."
        if totals
        else "Nothing is wrong."
    )


@define_command
def run_verify(
    context: CommandContext,
    repair: Annotated[
        bool, Option("--repair", help="Repair damage from parity or the backup, and rebuild the manifest and index.")
    ] = False,
) -> bool:
    """Check every cold file and attachment, and that the manifest, the disk and the index agree.

    Example: coldstore verify --repair
    """
    result = (
        maintenance.repair_cold_tier(context.open_store())
        if repair
        else maintenance.verify_cold_tier(context.open_store_for_read())
    )
    context.print_result(result.data, _format_verify_result(result.data, repair), result.notices)
    return bool(result.data.problems)


def _format_verify_result(result: VerifyResult, repaired: bool) -> Iterator[str]:
    yield from result.repairs
    for problem in result.problems:
        yield to_single_line(f"{problem.kind.upper():<8} {'  '.join(filter(None, (problem.id, problem.detail)))}")
    if result.problems or result.repairs:
        yield ""
    if result.problems and not repaired:
        yield "`coldstore verify --repair` repairs what it can, from parity and the backup, and rebuilds the records."
    if result.is_backup_unsearched:
        yield "The backup may hold intact copies, so delete nothing. Run this again once it can be read."
    elif repaired and any(problem.id for problem in result.problems):
        yield (
            "These could not be repaired. Put their files back from another copy, or `coldstore delete` them. "
            "For one that is in the trash, run `coldstore trash empty ID`."
        )
    yield f"{len(result.problems)} problem(s)" if result.problems else f"all {result.checked} cold sessions verify"


@define_command
def run_reindex(context: CommandContext) -> bool:
    """Rebuild the search index from the cold logs.

    Example: coldstore reindex
    """
    result = maintenance.rebuild_index(context.open_store())
    update = result.data
    output.print_warnings(*update.problems.values())
    context.print_result(
        {"indexed": update.added, "problems": list(update.problems.values())},
        [f"Indexed {format_count(update.added, 'session')}."],
        result.notices,
    )
    return bool(update.problems)
