"""Tests freezing, restoring and deleting from the page: results are accurate, and repeated clicks act once."""

import json
import re

import pytest

from tests.support.browser import NotificationListener, expect, needs_browser
from tests.support.home import corrupt_byte, require_program

pytestmark = needs_browser


@pytest.mark.slow
def test_first_visit_gets_the_policy_of_init_and_leads_to_a_commit(home, visit):
    parent = home.add_session()
    child = home.add_session(parent=parent)
    home.policy_file.unlink()
    home.run("init")
    init_policy = home.policy_file.read_bytes()
    home.policy_file.unlink()
    page = visit()
    assert home.policy_file.read_bytes() == init_policy
    home.policy_file.write_bytes(init_policy + b"notifyOnSweep: false\n")
    page.click_button("Plan a sweep", page.messages)
    page.expect_text("Ready to freeze 2 sessions")
    page.click_button("Commit")
    page.confirm_dialog("Turn dry run off and freeze")
    page.expect_text("Froze 2 sessions")
    expect(page.locator("#banner")).to_be_empty()
    assert home.get_cold_ids() == {parent, child}
    page.open_view("overview")
    page.expect_text(re.compile("Disk saved.*Kept out of DSH’s list2.*The last sweep went well"))
    page.click_button("Verify")
    page.expect_notice("Verified 2 sessions: all intact.")
    page.expect_text("The last verify went well")


def test_review_counts_what_a_commit_would_really_freeze(home, visit):
    home.set_policy(keepSubagents=False)
    parent, other = home.add_session(title="Parent"), home.add_session(title="Other")
    home.add_session(title="Child", parent=parent)
    home.run("plan")
    page = visit("review")
    page.expect_text("Star a session to keep it live.")
    page.click_button("Star Parent")
    page.expect_text("Ready to freeze 1 session")
    page.expect_text("starred", page.get_row("Parent"))
    assert json.loads((home.cold / "stars.json").read_text(encoding="utf-8"))["ids"] == [parent]

    home.set_policy(keepStarred=False)
    page.reload()
    page.expect_text(re.compile("older policy: keepStarred.*Ready to freeze 3 sessions.*a star does not keep"))
    home.set_policy(keepStarred=True)
    page.click_button("Commit")
    page.expect_text(re.compile("Freeze 1 session.*2 more were planned"), page.dialog)
    page.confirm_dialog("Freeze")
    page.click_button("See why", page.messages)
    page.expect_titles("Parent")
    assert home.get_cold_ids() == {other}


def test_undone_discarded_and_replaced_batches_show_their_state(home, visit):
    _, deleted = home.add_session(title="Back"), home.add_session(title="Gone")
    swept = home.run_json("sweep")["batch"]
    home.run("delete", deleted, "--yes")
    page = visit()
    page.expect_text("2 frozen · 1 still cold")
    page.click_button("Undo")
    page.confirm_dialog("Restore")
    page.expect_text("undone")
    expect(page.get_button("Undo")).to_have_count(0)
    page.open_view(f"review?id={swept}")
    page.expect_text("deleted since", page.get_row("Gone"))
    expect(page.locator("#results a")).to_have_text(["Back"])
    page.get_by_role("link", name="Back").click()
    page.expect_text("Done.")

    home.add_session()
    home.run("plan")
    page.open_view("review")
    newer = home.run_json("plan")["batch"]
    page.click_button("Discard")
    page.expect_notice("nothing was discarded")
    page.expect_text(newer)
    page.click_button("Discard")
    page.expect_text("No plan is waiting.")
    page.open_view(f"review?id={newer}")
    page.expect_text("This plan was discarded, and froze nothing")


def test_exceeded_budget_and_a_former_cold_root_are_shown(home, visit, tmp_path):
    home.add_session()
    home.run_sweep()
    home.set_policy(coldRoot=str(tmp_path / "elsewhere"), maxLiveSessions=0)
    home.run("init")
    home.add_session(days=0)
    page = visit()
    page.expect_text("also has 1 cold session of this home")
    page.click_button("Plan a sweep")
    page.expect_text("the budget of 0")
    page.click_button("Open Settings")
    expect(page.locator("#maxLiveSessions")).to_have_value("0")


def start_commit(home, visit):
    home.add_session()
    listener = NotificationListener(home)
    home.run("plan")
    page = visit("review")
    page.click_button("Commit")
    page.confirm_dialog("Freeze")
    page.locator("#progress progress").wait_for()
    assert listener.reached.wait(120)
    return page, listener


@pytest.mark.slow
def test_commit_survives_a_reload_and_its_completion_keeps_the_current_view(home, visit):
    page, listener = start_commit(home, visit)
    page.reload()
    page.expect_text("Freezing 1 session")
    expect(page.locator("#progress progress")).to_be_visible()
    page.open_view("overview")
    page.expect_text("A sweep is running")
    page.open_view("settings")
    page.locator("#retainDays").fill("3")
    listener.refuse.set()
    page.expect_notice("Froze 1 session.")
    expect(page.locator("#retainDays")).to_be_focused()
    page.click_button("Open the batch")
    page.expect_text("notification", page.locator("main .attention"))


@pytest.mark.slow
def test_interrupted_batch_is_finished_from_the_page(home, visit):
    page, listener = start_commit(home, visit)
    page.server.kill()
    page.expect_notice("coldstore does not answer")
    listener.refuse.set()
    page = visit("review")
    page.expect_text("has not finished")
    page.click_button("Finish the batch")
    page.expect_text("Froze 1 session")
    assert [batch["state"] for batch in home.run_json("batches")["batches"]] == ["done"]


def test_double_clicks_restore_one_session_and_open_one_dialog(home, visit):
    ids = [home.add_session(title=f"Chat {index}", days=30 + index) for index in range(4)]
    home.run_sweep()
    page = visit("sessions?tier=cold")
    with page.delay_requests("restore") as pending_routes:
        page.click_repeatedly(page.get_button("Restore", page.get_row("Chat 0")))
        assert len(pending_routes) == 1
    page.expect_titles("Chat 1", "Chat 2", "Chat 3")
    page.expect_notice("Restored 1 session.")
    # With a quick reply, the second click falls on the next row.
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_label("Select Chat 3").check()
    with page.delay_requests("delete/preview") as pending_routes:
        page.click_repeatedly(page.get_button("Delete selected"))
        assert len(pending_routes) == 1
    expect(page.dialog).to_have_count(1)
    page.confirm_dialog("Delete")
    page.expect_titles("Chat 1", "Chat 2")
    assert home.get_live_ids() == {ids[0]}


def test_refusal_names_the_session_and_offers_an_action(home, visit):
    starred, _, broken = (home.add_session(title=title, days=30 + len(title)) for title in ("Dear", "Plain", "Broken"))
    home.run_sweep()
    corrupt_byte(home.get_log_file(broken, "cold"))
    page = visit(f"session?id={starred}")
    page.click_button("Star Dear")
    expect(page.get_button("Star Dear")).to_have_attribute("aria-pressed", "true")
    page.open_view("sessions?tier=cold")
    for title in ("Dear", "Plain"):
        page.get_by_label(f"Select {title}").check()
    page.click_button("Delete selected")
    page.expect_text(re.compile("Move 1 session.*“Dear” is starred"), page.dialog)
    page.confirm_dialog("Delete")
    page.expect_titles("Dear", "Broken")
    expect(page.locator("#total")).to_have_text("2 sessions")
    assert not re.search("session-|coldstore|--", page.messages.inner_text())
    footer_box, scroller_box = page.messages.bounding_box(), page.locator("#scroller").bounding_box()
    assert footer_box["y"] >= scroller_box["y"] + scroller_box["height"]
    page.click_button("Remove the star")
    expect(page.get_button("Star Dear")).to_have_attribute("aria-pressed", "false")
    page.get_by_label("Select Dear").check()
    page.click_button("Delete selected")
    page.confirm_dialog("Delete")
    page.expect_titles("Broken")

    page.click_button("Restore")
    page.expect_notice("“Broken” was not restored.")
    page.click_button("Restore anyway")
    page.confirm_dialog("Restore")
    page.expect_notice("Restored 1 session.")
    page.open_view("trash")
    page.click_button("Empty the trash")
    page.confirm_dialog("Destroy")
    page.expect_text("The trash is empty.")
    assert home.get_live_ids() == {broken}
    assert home.run_json("trash", "list")["sessions"] == []


def test_long_report_is_paged_and_a_damaged_manifest_is_repaired(home, visit):
    ids = [home.add_session(title=f"Chat {index}") for index in range(12)]
    home.run_sweep()
    home.run("star", *ids)
    page = visit("sessions")
    page.get_by_label("Select page").check()
    page.click_button("Delete selected")
    page.click_button("Show all 13")
    page.confirm_dialog("Next")
    expect(page.dialog.locator("li")).to_have_count(3)
    (home.cold / "manifest.json").write_text("{", encoding="utf-8")
    page.open_view("overview")
    page.click_button("Repair")
    page.expect_text("Kept out of DSH’s list12")


@pytest.mark.slow
def test_overview_shows_the_backup_status(home, visit, tmp_path):
    require_program("restic")
    home.add_session()
    home.run("backup", "init", tmp_path / "repository")
    page = visit()
    page.expect_text("No backup yet")
    home.run_sweep()
    page.reload()
    page.expect_text("Backed up")
    (tmp_path / "repository").rename(tmp_path / "away")
    home.add_session()
    home.run("sweep", code=None)
    page.reload()
    page.expect_text("The last backup failed")
    page.click_button("中文")
    page.expect_text("上次备份失败了")
    page.assert_no_english()
