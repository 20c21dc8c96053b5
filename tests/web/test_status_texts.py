"""Tests that the overview, the review and the refusals describe the current state."""

import random
import re

import pytest

from pipeline.archive.transaction import recovery
from tests.support.browser import expect, needs_browser
from tests.support.home import open_home_store

pytestmark = needs_browser


class SimulatedKill(BaseException):
    """Stops a command without running its error handlers."""


def run_until_commit(home, monkeypatch, *arguments):
    """Run a command, and stop it after its moves, so that its journal stays pending."""
    commit_journal = recovery.commit_journal

    def stop_if_pending(store, *positional, **options):
        if store.catalog.journal_path.exists():
            raise SimulatedKill
        return commit_journal(store, *positional, **options)

    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr(recovery, "commit_journal", stop_if_pending)
        home.run(*arguments)
    assert open_home_store(home).catalog.journal_path.exists()


def test_commit_after_a_later_dry_run_is_the_last_sweep_and_reports_the_overviews_saving(home, visit):
    home.set_policy(packAfterDays=0)
    # A pack stores the repeated output once, and the index omits it.
    output = random.Random(0).randbytes(100_000).hex()
    for _ in range(10):
        home.write_log(home.build_log().add_tool_call("bash", {}, output))
    home.run("plan")
    home.run("sweep", "--dry-run")
    page = visit("review")
    page.click_button("Commit")
    page.confirm_dialog("Freeze")
    page.expect_notice("Disk saved is now")
    saving = re.search(r"now ([\d.]+ \w+)", page.messages.inner_text())[1]
    page.open_view("overview")
    expect(page.locator(".figure strong").first).to_have_text(saving)
    page.expect_text("The last sweep went well")


def test_overview_does_not_wait_for_packing_once_all_is_packed(home, visit):
    home.set_policy(packAfterDays=0)
    home.add_session()
    home.run_sweep()
    visit().expect_text("the records take more than packing saves")


def test_interrupted_batch_shows_its_progress_and_can_be_undone(home, visit, monkeypatch):
    session = home.add_session()
    run_until_commit(home, monkeypatch, "sweep")
    page = visit()
    page.expect_text(re.compile("The last sweep has not finished.*1 of 1 frozen"))
    page.click_button("Undo")
    page.confirm_dialog("Restore")
    page.expect_notice("Restored 1 session.")
    assert home.get_live_ids() == {session}


def test_session_of_a_killed_delete_is_listed_in_the_trash(home, visit, monkeypatch):
    home.set_policy(packAfterDays=0)
    packed = home.add_session(title="Packed")
    home.run_sweep()
    run_until_commit(home, monkeypatch, "delete", packed, home.add_session(title="Plain"), "--yes")
    page = visit("trash")
    page.expect_text("was live", page.get_row("Plain"))
    page.click_button("Restore", page.get_row("Packed"))
    page.expect_notice("Restored 1 session.")
    assert home.get_cold_ids() == {packed}


def test_empty_plan_explains_its_budget_and_follows_a_removed_star(home, visit):
    home.set_policy(maxLiveSessions=0)
    home.run("star", home.add_session(title="Dear"))
    home.run("plan")
    page = visit("review?part=keep")
    page.expect_text(re.compile("budget of 0 .*A budget never freezes.*This plan freezes nothing"))
    expect(page.get_button("Commit")).to_have_count(0)
    page.click_button("Star Dear")
    page.expect_text("free since this plan", page.get_row("Dear"))
    page.expect_text("Only a new plan includes them.")
    home.set_policy(maxLiveSessions=5)
    page.reload()
    page.expect_text("older policy: maxLiveSessions")
    expect(page.main).not_to_contain_text("budget of")


def test_commit_names_an_unsaved_rule_which_can_still_be_saved(home, visit):
    home.set_policy(dryRun=True)
    home.add_session()
    home.run("plan")
    page = visit("settings")
    page.locator("#add-rule").click()
    page.locator(".rule input.grow").fill("/work/app")
    page.locator(".rule select:has(option[value=keep])").select_option("keep")
    page.open_view("review")
    page.click_button("Commit")
    page.expect_text("Settings has unsaved changes (rules)", page.dialog)
    page.confirm_dialog("Turn dry run off and freeze")
    page.expect_notice("Froze 1 session.")
    page.open_view("settings")
    page.click_button("Save")
    page.expect_notice("Saved.")
    policy = open_home_store(home).policy
    assert (policy.dry_run, len(policy.rules)) == (False, 1)


def test_refusal_for_a_star_says_that_nothing_was_deleted_and_why(home, visit):
    session = home.add_session(title="Dear")
    home.run("star", session)
    page = visit(f"session?id={session}")
    page.click_button("Delete")
    page.expect_notice("Nothing was deleted.“Dear” is starred, and a star protects a session from deletion.")
