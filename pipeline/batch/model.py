"""Defines the batch file's schema. It identifies sessions only by id, so no value in it can direct a move to a path."""

from typing import Annotated, Any, Literal

import msgspec

from pipeline.util.clock import get_last_active_time
from pipeline.util.system_causes import SystemCause

FORMAT_VERSION = 1
ID_PATTERN = r"^\d{8}-\d{6}-\d{3}-[0-9a-f]{4}$"

Time = Annotated[int, msgspec.Meta(ge=0, le=32_503_680_000_000, description="Epoch milliseconds.")]
Natural = Annotated[int, msgspec.Meta(ge=0, le=1 << 60)]
KeepReason = Literal[
    "already-cold",
    "live",
    "unreadable",
    "bound",
    "pinned",
    "starred",
    "unread",
    "goal",
    "todo",
    "scheduled",
    "subagent",
    "named",
    "referenced",
    "rule",
    "restored",
    "too-new",
    "family",
]
SkipReason = KeepReason | Literal["changed", "missing"]
MoveCause = Literal["retainDays", "rule", "maxLiveSessions", "maxLiveBytes"]
BatchMode = Literal["real", "dry-run", "review", "simulation"]
BatchCommand = Literal["sweep", "plan", "freeze", "run", "replay", "commit"]
RetirementReason = Literal["discarded", "superseded"]


class BatchRecord(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """The base of every batch section. Its keys are camelCase, and unknown keys are rejected."""


class SessionFacts(BatchRecord, kw_only=True, omit_defaults=True, gc=False):
    """The state of one live session at scan time. `parent` is set for a subagent or a side conversation."""

    id: str
    title: str | None = None
    cwd: str | None = None
    size: Natural = msgspec.field(name="bytes")
    digest: str | None = None
    created_at: Time | None = None
    last_prompt_at: Time | None = None
    last_command_at: Time | None = None
    last_event_at: Time | None = None
    restored_at: Time | None = None
    parent: str | None = None
    subagent: bool = False
    named: bool = False
    # The plugin's file that names it.
    referenced_by: str | None = None
    # The file that binds it to a chat, marks it to be resumed, or names it in a plugin's settings.
    bound_by: str | None = None
    already_cold: bool = False
    live: bool = False
    unreadable: str | None = None
    pinned: bool = False
    starred: bool = False
    archived: bool = False
    scheduled: bool = False
    from_web: bool = False
    reopened: bool = False
    marked_read: bool = False
    open_goal: bool = False
    open_todo: bool = False
    # The cwd was removed or masked, so `rule` records the index of the rule that matched it.
    redacted: bool = False
    rule: Natural | None = None

    @property
    def active_at(self) -> int:
        """Return the time of the session's creation, last prompt or last command, whichever is latest."""
        return get_last_active_time(self.created_at, self.last_prompt_at, self.last_command_at)


class LeftoverDocument(BatchRecord):
    """A cache document whose session is in neither tier."""

    id: str
    modified_at: Time


class OmittedSessions(BatchRecord, kw_only=True):
    """The totals of the kept sessions that were trimmed from an older batch."""

    sessions: Natural
    size: Natural = msgspec.field(name="bytes")
    reasons: dict[KeepReason, Natural]
    # The number and size of the omitted sessions that counted against a budget.
    budgeted: Natural
    budgeted_bytes: Natural


class TrashFacts(BatchRecord, kw_only=True, omit_defaults=True, gc=False):
    """The state of one item in the trash at scan time. `id` and `deletedAt` identify it."""

    id: str
    title: str | None = None
    parent: str | None = None
    size: Natural = msgspec.field(name="bytes")
    deleted_at: Time
    # The start of its age. It is later than `deleted_at` if the item was recovered, or deleted under a wrong clock.
    retained_since: Time
    # Set if it is quarantined, starred, pinned or without a record. A sweep never destroys it.
    protected: bool = False


class ExpiryScan(BatchRecord, kw_only=True, omit_defaults=True):
    """The facts for `deleteAfterDays` and `emptyTrashAfterDays`. In `cold`, `live` marks a live copy or relative."""

    cold: list[SessionFacts] = []
    trash: list[TrashFacts] = []
    # The start and the end of each interval that adds to no age, because the clock may have jumped over it.
    clock_gaps: list[tuple[Time, Time]] = []


class ScanResult(BatchRecord, kw_only=True, omit_defaults=True):
    """The scan stage's output: the facts of every live session, and the leftover cache documents."""

    installed_at: Time | None
    user_home: str | None
    sessions: list[SessionFacts]
    leftovers: list[LeftoverDocument]
    omitted: OmittedSessions | None = None
    # None unless the policy has an expiry key.
    expiry: ExpiryScan | None = None


class Decision(BatchRecord, kw_only=True, omit_defaults=True, gc=False):
    """Whether to freeze or keep one session, with the reason and the index of the matching policy rule."""

    id: str
    action: Literal["freeze", "keep"]
    reason: KeepReason | None
    rule: Natural | None = None


class ClassifyResult(BatchRecord):
    """One decision for each scanned session, in the same order. `rule` counts from 0."""

    decisions: list[Decision]


class PlannedMove(BatchRecord, gc=False):
    """A group of sessions that move together, parents first."""

    ids: list[str]
    cause: MoveCause


class PlannedDeletion(BatchRecord, gc=False):
    """A cold family to move to the trash, parents first. `rule` is the index of the rule that sets its period."""

    ids: list[str]
    rule: Natural | None


class PlannedDestruction(BatchRecord, gc=False):
    """An item in the trash to destroy."""

    id: str
    deleted_at: Time


class PlanResult(BatchRecord, kw_only=True, omit_defaults=True):
    """The plan stage's output: what to freeze, delete and destroy, and the leftover cache documents to clear."""

    moves: list[PlannedMove]
    leftovers: list[str]
    outside_budget: Natural | None
    deletions: list[PlannedDeletion] = []
    destructions: list[PlannedDestruction] = []


class MoveOutcome(BatchRecord, kw_only=True, omit_defaults=True, gc=False):
    """The result of the attempt to freeze or delete one session."""

    id: str
    outcome: Literal["frozen", "deleted", "skipped", "failed"]
    reason: SkipReason | None = None
    detail: str | None = None
    system_cause: SystemCause | None = None


class MoveResult(BatchRecord, omit_defaults=True):
    """The move stage's output: each session's outcome, and the ids of the cleared cache documents."""

    outcomes: list[MoveOutcome]
    cleared: list[str]
    errors: list[str]
    system_cause: SystemCause | None = None
    # The outcomes of the planned deletions. `outcomes` has those of the freezes.
    deletions: list[MoveOutcome] = []


class ManifestResult(BatchRecord):
    """The manifest stage's output: a count of manifest entries."""

    entries: Natural


class IndexResult(BatchRecord, omit_defaults=True):
    """The index stage's output: the number of sessions added to the search index, and the errors."""

    added: Natural
    errors: list[str]
    system_cause: SystemCause | None = None


class MaintenanceResult(BatchRecord, kw_only=True):
    """The result of maintenance on the whole cold tier. A failure in it undoes no move."""

    packed: Natural = 0
    packs: Natural = 0
    # The number and the total size of the items in the trash that were destroyed.
    destroyed: Natural = 0
    destroyed_bytes: Natural = 0
    # The disk space that this batch freed, in bytes. It is negative if usage grew.
    freed: int = 0
    # None if no backup is configured, and "current" if nothing has changed since the last backup.
    backup: Literal["made", "current", "failed"] | None = None
    # The number of bytes added to the repository.
    uploaded: Natural = 0
    errors: list[str] = []
    warnings: list[str] = []
    system_cause: SystemCause | None = None


class NotifyResult(BatchRecord):
    """The notify stage's output: the notifications that were sent, and the errors."""

    sent: list[str]
    errors: list[str]


class Batch(BatchRecord, kw_only=True):
    """A coldstore batch: the clock and policy of one sweep, and a section for each stage that has run."""

    version: Literal[1]
    id: Annotated[str, msgspec.Meta(pattern=ID_PATTERN)]
    command: BatchCommand
    mode: BatchMode
    now: Time
    # The actual creation time. `now` differs from it in a plan made with --now.
    made_at: Time | None = None
    # The time at which a reviewed plan was committed.
    committed_at: Time | None = None
    policy: dict[str, Any]
    # The ids that were passed to `freeze`.
    only: list[str] | None = None
    # If set, the keep reasons that have a policy switch do not apply to the sessions in `only`.
    force: bool = False
    # Set in a redacted plan, in place of the rules' globs.
    rules_digest: str | None = None
    # Set in a redacted plan that can be committed. Only the home that made the plan can compute it.
    signature: str | None = None
    retired: RetirementReason | None = None
    scan: ScanResult | None = None
    classify: ClassifyResult | None = None
    plan: PlanResult | None = None
    move: MoveResult | None = None
    manifest: ManifestResult | None = None
    index: IndexResult | None = None
    maintenance: MaintenanceResult | None = msgspec.field(name="upkeep", default=None)
    notify: NotifyResult | None = None

    @property
    def forced_ids(self) -> frozenset[str]:
        """Return the ids of the sessions that were passed to `freeze --force`."""
        return frozenset(self.only or () if self.force else ())

    def get_planned_causes(self) -> dict[str, MoveCause]:
        """Return the cause of each planned move, keyed by session id."""
        return {session_id: move.cause for move in self.plan.moves for session_id in move.ids} if self.plan else {}

    def list_outcomes(self, outcome: str) -> list[MoveOutcome]:
        """Return the move stage's results that have the given `outcome`."""
        return [result for result in self.move.outcomes if result.outcome == outcome] if self.move else []

    def list_planned_deletions(self) -> list[str]:
        """Return the ids of the cold sessions that the plan moves to the trash."""
        return [session_id for deletion in self.plan.deletions for session_id in deletion.ids] if self.plan else []

    def list_planned_destructions(self) -> list[TrashFacts]:
        """Return the facts of the items in the trash that the plan destroys."""
        if not (self.plan and self.scan and self.scan.expiry):
            return []
        planned = {(destruction.id, destruction.deleted_at) for destruction in self.plan.destructions}
        return [item for item in self.scan.expiry.trash if (item.id, item.deleted_at) in planned]

    def list_deletion_outcomes(self, outcome: str) -> list[MoveOutcome]:
        """Return the results of the planned deletions that have the given `outcome`."""
        return [result for result in self.move.deletions if result.outcome == outcome] if self.move else []

    def find_system_cause(self) -> SystemCause | None:
        """Return the first cause that a failed move, the index or maintenance recorded, or None if none did."""
        failed_moves = self.list_outcomes("failed") + self.list_deletion_outcomes("failed")
        records = (*failed_moves, self.move, self.index, self.maintenance)
        return next((record.system_cause for record in records if record and record.system_cause), None)

    @property
    def errors(self) -> list[str]:
        """Return the messages of the errors that make the sweep fail. Notification errors are not among them."""
        return [
            *(f"Not frozen: {failed.id}. {failed.detail}" for failed in self.list_outcomes("failed")),
            *(f"Not deleted: {failed.id}. {failed.detail}" for failed in self.list_deletion_outcomes("failed")),
            *(self.move.errors if self.move else []),
            *(self.index.errors if self.index else []),
            *(self.maintenance.errors if self.maintenance else []),
        ]


STAGE_ORDER = ("scan", "classify", "plan", "move", "manifest", "index", "notify")
