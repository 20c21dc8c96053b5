"""Tests where the reader opens, how families and related sessions are selected, and where the keyboard focus goes."""

import re

from tests.support.browser import expect, needs_browser
from tests.support.event_logs import write_side_conversation

pytestmark = needs_browser

SENTENCE = "上线之前要把 Redis 的过期时间改成十分钟。"
FILLER = "".join(f"第 {index} 段。\n\n" for index in range(60))


def test_hit_opens_at_the_passage_of_its_snippet_or_names_the_matching_title(home, visit):
    home.add_session("Redis 是什么", title="Wombat", answer=f"先说 Redis 的安装。\n\n{FILLER}{SENTENCE}")
    page = visit(f"sessions?q={SENTENCE}")
    page.get_by_role("link", name="Wombat").click()
    expect(page.locator("mark.current")).to_have_text(SENTENCE[:-1])
    expect(page.locator("mark.current")).to_be_in_viewport()
    expect(page.locator("#matches")).to_have_text("1 of 1")
    page.open_view("sessions?q=wombat")
    page.get_by_role("link", name="Wombat").click()
    expect(page.locator("#matches")).to_have_text("The title matches")


def test_outline_leads_to_a_command_and_escape_closes_it_before_the_reader(home, visit):
    log = home.build_log("Start").add_title("Long")
    for step in range(60):
        log.add_answer(f"Step {step}").add_tool_call("bash", {"command": f"make step{step}"}, "ok")
    home.write_log(log)
    page = visit("sessions")
    page.get_by_role("link", name="Long").click()
    page.click_button("Contents")
    page.click_button("make step55")
    expect(page.locator("details[open] pre").first).to_have_text("make step55")
    expect(page.locator("details[open]")).to_be_in_viewport()
    page.click_button("Contents")
    expect(page.get_button("Start")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_button("Contents")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="Long")).to_be_focused()


def test_family_is_one_row_that_keeps_its_inner_page_and_is_selected_whole(home, visit):
    parent = home.add_session(title="Parent")
    for index in range(27):
        home.add_session(f"wombat number{index}", title=f"Child {index}", parent=parent, days=30 + index)
    page = visit("sessions?q=wombat&sort=recent")
    page.expect_text(re.compile("Started by Parent27 sessions, .* in all27 subagents match"))
    page.click_button("Next")
    page.get_by_role("link", name="Child 6").click()
    page.click_button("Back")
    expect(page.get_by_role("link", name="Child 6")).to_be_focused()
    page.get_by_label("Select the sessions that Parent started").check()
    expect(page.locator("#total")).to_have_text("27 selected")


def test_select_page_skips_related_sessions_and_the_dialog_marks_them(home, visit):
    home.add_session("wombat burrow", title="Exact")
    home.add_session("a wombat sleeps", title="Near")
    page = visit("sessions?q=wombat burrow")
    page.get_by_label("Select page").check()
    expect(page.get_by_label("Select Exact")).to_be_checked()
    expect(page.get_by_label("Select Near")).not_to_be_checked()
    page.get_by_label("Select Near").check()
    page.click_button("Delete selected")
    page.expect_text("1 is only related", page.dialog)
    expect(page.dialog.locator("li", has_text="related")).to_have_text("NearrelatedLive")


def test_review_search_lists_related_sessions_and_counts_hits_in_its_other_tab(home, visit):
    home.add_session("a wombat sleeps", title="Near")
    home.add_session("wombat burrow", title="Fresh", days=0)
    home.run("plan")
    page = visit("review?q=wombat burrow")
    page.expect_text("related", page.get_row("Near"))
    page.click_button("1 session matches under “Staying”")
    page.expect_titles("Fresh")


def test_deleting_from_a_reader_returns_to_the_list_and_a_missing_session_has_a_back_button(home, visit):
    home.add_session("numbat", title="Child", parent=home.add_session(title="Parent"))
    page = visit("sessions?q=numbat")
    page.get_by_role("link", name="Child").click()
    page.get_by_role("link", name="Open its parent").click()
    expect(page.locator("main h1")).to_have_text("Parent")
    page.click_button("Delete")
    page.confirm_dialog("Delete")
    page.expect_text("No session matches.")
    page.expect_notice("Moved 2 sessions to the trash.")
    page.open_view("session?id=absent")
    page.click_button("Back")
    page.expect_text("No session matches.")


def test_trashed_session_is_read_and_destroyed_alone(home, visit):
    ids = [home.add_session(f"About {title}", title=title) for title in ("Wombats", "Numbats")]
    home.run("delete", *ids, "--yes")
    page = visit("trash")
    page.get_by_role("link", name="Wombats").click()
    page.expect_text(re.compile("In the trash.*About Wombats"))
    page.click_button("Destroy")
    page.confirm_dialog("Destroy")
    expect(page.locator("main .title")).to_have_text(["Numbats"])
    page.click_button("Destroy")
    page.confirm_dialog("Destroy")
    page.expect_text("The trash is empty.")


def test_side_conversation_is_not_called_a_subagent(home, visit):
    home.set_policy(keepSubagents=False)
    parent = home.add_session(title="Parent")
    write_side_conversation(home, parent, title="Aside")
    home.run("plan")
    page = visit("review")
    page.expect_text(re.compile("1 of them is a side conversation.*1 child session"))
    page.open_view(f"session?id={parent}")
    page.click_button("Delete")
    page.expect_text("Asideside conversation", page.dialog)
    page.confirm_dialog("Delete")
    page.expect_notice("Moved 2 sessions")
    page.open_view("trash")
    page.expect_text(re.compile("1 child session.*Asideside conversation"))


def test_focus_survives_paging_and_restore(home, visit):
    for index in range(27):
        home.add_session(title=f"Chat {index}", days=30 + index)
    home.run_sweep()
    page = visit("sessions?tier=cold")
    page.get_button("Next").press("Enter")
    expect(page.get_by_label("Page", exact=True)).to_be_focused()
    page.get_button("Restore", page.get_row("Chat 25")).press("Enter")
    expect(page.get_by_role("link", name="Chat 26")).to_be_focused()
