"""Runs sweeps: complete, for named sessions, one stage at a time, or resumed."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from pipeline.api.review import build_batch_result
from pipeline.archive import ownership
from pipeline.archive.store import Store
from pipeline.batch.model import Batch
from pipeline.notices import ApiResult, sweep as notices
from pipeline.policy.layers import GlobalOptions
from pipeline.reports.batch import BatchReport
from pipeline.runner import sweep, sweep_history


def open_for_sweep(options: GlobalOptions, *, unattended: bool) -> Store:
    """Open the store. A failure is recorded and notified as a failed sweep before it is raised."""
    try:
        return ownership.open_store(options)
    except Exception as error:
        sweep_history.report_start_failure(options, error, unattended=unattended)
        raise


def run_sweep(store: Store, *, unattended: bool = False) -> ApiResult[BatchReport]:
    """Run a complete sweep and return its report. Without a policy file, the notices may suggest `init`."""
    batch = sweep.run_sweep(store, unattended=unattended)
    result = build_batch_result(store, batch)
    if not store.settings.options.policy_path.exists():
        from pipeline.api.setup import list_init_suggestions

        result.notices.extend(list_init_suggestions(store, batch))
    return result


def sweep_if_due(store: Store) -> ApiResult[BatchReport] | None:
    """Run the scheduled sweep and send the heartbeat if it succeeds. Return None if no sweep is due."""
    if not sweep_history.is_sweep_due(store):
        return None
    result = run_sweep(store, unattended=True)
    if store.policy.heartbeat_url and not result.data.errors:
        from pipeline.notifications.delivery import send_heartbeat

        if problem := send_heartbeat(store.policy.heartbeat_url):
            result.data.warnings.append(problem)
            result.notices.append(notices.NOT_NOTIFIED(cause=problem))
    return result


def freeze_sessions(
    store: Store, names: Sequence[str], *, preview: bool = False, force: bool = False
) -> ApiResult[BatchReport]:
    """Freeze the named sessions that the policy allows. `force` overrides every keep reason that has a switch.

    Together with the flag `--retain-days 0`, `force` also overrides minIdleMs.
    """
    if force and store.settings.options.flags.get("retainDays") is not None and store.policy.retain_days == 0:
        store = Store(replace(store.settings, policy=msgspec.structs.replace(store.policy, min_idle_ms=0)))
    return build_batch_result(store, sweep.freeze_sessions(store, names, preview=preview, force=force))


def run_stage(store: Store, stage: str, name: str | None) -> ApiResult[BatchReport]:
    """Run `stage` on the batch `name`, or on the last batch."""
    return _build_step_result(store, sweep.run_stage(store, stage, name))


def _build_step_result(store: Store, run_result: ApiResult[Batch]) -> ApiResult[BatchReport]:
    result = build_batch_result(store, run_result.data)
    return ApiResult(result.data, result.notices + run_result.notices)


def resume_batches(store: Store, name: str | None = None) -> ApiResult[BatchReport | None]:
    """Finish the batch `name`, or every interrupted batch, and return the report of the newest, if any."""
    if run_result := sweep.resume_batches(store, name):
        result = _build_step_result(store, run_result)
        return ApiResult(result.data, result.notices)
    return ApiResult(None)
