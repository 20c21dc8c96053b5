"""`doctor` warns when unattended sweeps are only dry runs."""

import pytest

from pipeline.util import clock


@pytest.fixture(autouse=True)
def dry_run_policy(home):
    home.set_policy(dryRun=True)
    home.add_session()


def has_warning(home):
    return "only-dry-runs" in {finding["kind"] for finding in home.run_json("doctor")["findings"]}


def sweep_on_day(home, monkeypatch, day, *arguments):
    """Run a sweep `day` days from now."""
    timestamp = clock.now_ms() + day * clock.DAY_MS
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now_ms", lambda: timestamp)
        home.run_sweep(*arguments)


def test_two_months_of_dry_runs_are_reported(home, monkeypatch):
    for day in (-60, -2, -1):
        sweep_on_day(home, monkeypatch, day)
    assert has_warning(home)


def test_first_dry_runs_are_not_reported(home, monkeypatch):
    for day in (-2, -1):
        sweep_on_day(home, monkeypatch, day)
    assert not has_warning(home)


def test_real_sweep_restarts_the_period(home, monkeypatch):
    sweep_on_day(home, monkeypatch, -60)
    sweep_on_day(home, monkeypatch, -2, "--no-dry-run")
    sweep_on_day(home, monkeypatch, -1)
    assert not has_warning(home)


@pytest.mark.parametrize("dry_run", [True, False])
def test_installed_schedule_is_reported_at_once_if_the_policy_is_a_dry_run(home, monkeypatch, dry_run):
    monkeypatch.setattr("pipeline.reports.doctor.list_installed_schedulers", lambda home_path: ["cron"])
    home.set_policy(dryRun=dry_run)
    assert has_warning(home) == dry_run
