"""Defines the kinds of findings that `doctor` reports, each with its severity and remedy."""

from typing import Literal

from pipeline.documents import Document
from pipeline.util import formatting, paths
from pipeline.util.credentials import mask_credentials

Severity = Literal["error", "warning", "note"]

_FINDINGS: dict[str, tuple[Severity, str]] = {
    "state-file": ("error", "Repair its JSON; `verify --repair` rebuilds the cold root's records."),
    "dsh-file": ("error", "Check its permissions, or stop DSH and restore it from a backup. It is the only copy."),
    "dsh-too-new": ("error", "Upgrade coldstore. Until then you can still search, read and restore sessions."),
    "sqlite-backend": (
        "warning",
        "That back end has a cold tier of its own. Sweeps still verify and back up this one.",
    ),
    "failed-sweep": ("error", "Fix the cause, and run `coldstore sweep` to see that it is gone."),
    "failed-backup": ("error", "Fix the cause, and run `coldstore backup run`. Each sweep tries again too."),
    "damaged-backup": ("error", "Run `coldstore backup check --repair`."),
    "no-backup": ("warning", "Run `coldstore backup init REPOSITORY`, with a directory on another disk or a server."),
    "backup-password": (
        "warning",
        "Copy it to a password manager or another machine, then run `coldstore backup confirm-password`.",
    ),
    "old-backup": ("warning", "Run `coldstore backup run`, or a sweep that is no dry run."),
    "only-dry-runs": ("warning", "Set `dryRun: false` in the policy, and do not pass --dry-run to a scheduled sweep."),
    "overdue-sweep": ("warning", "Run `coldstore schedule install` again, and check that the scheduler itself runs."),
    "moving": (
        "note",
        "Run `doctor` again once the other run has ended. If none is running, `coldstore resume` tidies up.",
    ),
    "relocated": ("error", "Set liveRoot, or storageRoot, in the policy to where DSH really keeps them."),
    "misplaced-log": ("error", "DSH's whole list fails. Move the directory to that place, or out of the live root."),
    "version-mismatch": (
        "error",
        "DSH's whole list fails while it is live. Rename the log for the version in its header.",
    ),
    "loose-log": ("error", "DSH's whole list fails. Move the file out of the live root."),
    "mixed-compression": (
        "error",
        "DSH's whole list fails. Move those sessions out, and give each profile its own root.",
    ),
    "unlisted": ("error", "DSH does not list it. Restore the log from a backup; `coldstore show` still reads it."),
    "unresumable": ("error", "DSH cannot resume it. Restore the log from a backup; `coldstore show` still reads it."),
    "unreadable": (
        "error",
        "`coldstore verify --repair` repairs a cold one from the backup. Or upgrade coldstore, or delete it.",
    ),
    "symlink": (
        "warning",
        "DSH does not list a linked directory, and coldstore never moves it. Put the real one there.",
    ),
    "orphan-subagent": (
        "warning",
        "Restore the parent from the trash, or `coldstore delete` those sessions; --json has their ids.",
    ),
    "unknown-origin": ("warning", "DSH may be newer than this coldstore. Upgrade coldstore; --json has their ids."),
    "unknown-source-kind": (
        "note",
        "A newer DSH or a plugin wrote them. If a person sends them, upgrade coldstore or star those sessions.",
    ),
    "both-tiers": (
        "warning",
        "Compare them with `coldstore show ID --tier cold`, then `coldstore delete ID --tier …` one.",
    ),
    "other-cold-root": (
        "warning",
        "Set coldRoot back, or bring them home with `coldstore restore --all --cold DIR`.",
    ),
    "set-aside": ("warning", "Restore it from the trash, or name it to `coldstore trash empty`."),
    "out-of-sight": ("error", "Run `coldstore verify --repair`, which lists them again."),
    "leftover-cache": ("note", "The next real sweep moves them to the trash."),
    "oversized-cache": ("warning", "DSH 0.2 has split it into documents. Stop DSH and move the file out of the home."),
    "readable-by-others": ("warning", "Run `chmod -R go-rwx` on that root."),
    "missing-attachment": (
        "error",
        "Without an image its next turn fails. `coldstore verify --repair` looks in the backup for a cold session's.",
    ),
    "attachment-in-cold-root": ("error", "Its next turn may fail. `coldstore verify --repair` puts them back."),
    "plugin": ("error", "Until then coldstore refuses to write."),
    "stale-plugin": ("warning", "Run `coldstore plugin install`, then restart DSH."),
    "plugin-batch": ("note", "It is ignored. `coldstore plan` stages a new one."),
    "desktop-home": (
        "warning",
        "Sweep it too: `coldstore init --home DIR`, then `coldstore schedule install --home DIR`.",
    ),
    "secret": ("error", "Revoke them. To drop the text too, `coldstore delete` the session and empty the trash."),
}


class Finding(Document):
    """One problem that `doctor` detected, with its remedy."""

    kind: str
    severity: Severity
    id: str | None
    detail: str
    remedy: str
    # The ids of the affected sessions, if the finding groups them by a shared cause.
    sessions: list[str] = []


def create_finding(kind: str, detail: str, session_id: str | None = None) -> Finding:
    """Return a finding with the severity and remedy of `kind`, and with credentials masked in `detail`."""
    severity, remedy = _FINDINGS[kind]
    detail = mask_credentials(formatting.replace_surrogates(paths.to_display_path(detail)))
    return Finding(kind=kind, severity=severity, id=session_id, detail=detail, remedy=remedy)


def create_group_finding(kind: str, detail: str, session_ids: list[str]) -> Finding:
    """Return one finding for all of `session_ids`. Its `id` is set only if there is exactly one."""
    finding = create_finding(kind, detail, session_ids[0] if len(session_ids) == 1 else None)
    finding.sessions = sorted(session_ids)
    return finding
