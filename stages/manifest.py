"""Commits the journal to the manifest, once for the whole batch."""

from pipeline.archive.store import Store
from pipeline.archive.transaction import recovery, transfer
from pipeline.batch.model import Batch, ManifestResult, MoveOutcome
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.system_causes import get_system_cause


def run(batch: Batch, store: Store) -> None:
    """Commit the journal, correct the move outcomes and set `batch.manifest`.

    If the manifest cannot be written, roll the moves back.
    """
    assert batch.move
    cause = "DSH used the id again while it was being moved. The older copy is in the trash."
    journal = store.catalog.read_journal()
    moves = journal.moves if journal else []
    try:
        recovery.commit_journal(store, journal)
    except recovery.ManifestWriteError as error:
        cause = f"{error} The batch was moved back."
        batch.move.errors.append(str(error))
        batch.move.system_cause = get_system_cause(error)
        transfer.roll_back_moves(store, moves)
        # Moves that could not be rolled back stay in the journal for the next run.
        with suppress_and_log(recovery.ManifestWriteError):
            recovery.commit_journal(store)
    entries, journaled_ids = store.catalog.get_entries(), {move.entry.id for move in moves}
    cold_ids = {entry.id for entry in entries.values() if entry.batch == batch.id}
    for index, outcome in enumerate(batch.move.outcomes):
        if outcome.id in cold_ids:
            batch.move.outcomes[index] = MoveOutcome(id=outcome.id, outcome="frozen")
        elif outcome.outcome == "frozen" and outcome.id in journaled_ids:
            batch.move.outcomes[index] = MoveOutcome(id=outcome.id, outcome="failed", detail=cause)
    batch.manifest = ManifestResult(len(entries))
