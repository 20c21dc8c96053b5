import re

from tests.support.browser import expect, needs_browser

pytestmark = needs_browser


def test_search_covers_both_tiers_with_related_sorting_projects_and_advice(home, visit):
    home.add_session("The wombat digs a burrow", title="Both", cwd="/work/zoo", days=40)
    home.write_log(home.build_log("A wombat sleeps", days=20).add_title("One").add_tool_call("bash", {}, "numbat"))
    home.run_sweep()
    home.add_session("wombat burrow, wombat burrow", title="Alive", days=1)
    page = visit()
    page.keyboard.press("/")
    expect(page.locator("#query")).to_be_focused()
    page.keyboard.insert_text("wombat burrow")
    page.expect_text("related", page.get_row("One"))
    page.expect_text("Live", page.get_row("Alive"))
    page.get_by_label("Order").select_option("Oldest first")
    page.expect_titles("Both", "Alive", "One")
    page.get_by_label("Project", exact=True).select_option("zoo (1)")
    page.expect_titles("Both")
    page.locator("#query").fill("numbat")
    page.expect_text("No session matches.")
    page.click_button("Clear the filters")
    page.click_button("Search tool output too")
    page.expect_titles("One")


def test_deep_search_waits_for_enter_and_aborts_the_previous_search(home, visit):
    home.add_session("wombat", title="Found")
    page = visit("sessions?deep=1")
    with page.delay_requests("search") as pending_routes:
        page.locator("#query").press_sequentially("womb", delay=250)
        assert pending_routes == []
        page.keyboard.press("Enter")
        page.locator("#progress progress").wait_for()
        with page.expect_event("requestfailed", lambda request: "q=womb&" in request.url):
            page.keyboard.type("at\n")
    expect(page.locator("mark")).to_have_text("wombat")


def test_subagents_fold_under_their_parent_and_dialogs_list_affected_sessions(home, visit):
    home.set_policy(keepSubagents=False)
    parent = home.add_session(title="Parent")
    home.add_session("numbat", title="Cold child", parent=parent)
    for _ in range(2):
        home.add_session(title="Orphan", parent="session-gone", days=50)
    home.run_sweep()
    home.add_session(title="Live child", parent=parent)
    page = visit("sessions")
    page.expect_titles("Parent")
    page.expect_text("Started by a session that is no longer here")
    page.get_by_text("2 subagents").first.click()
    expect(page.locator(".subagents .title")).to_have_text(["Live child", "Cold child"])
    page.click_button("Restore", page.get_row("Parent"))
    page.expect_text(re.compile("Restore 2 sessions.*1 more goes along.*Cold child"), page.dialog)
    page.confirm_dialog("Cancel")
    page.get_by_label("Select Parent").check()
    page.click_button("Delete selected")
    page.expect_text(re.compile("3 sessions.*1 is live.*Live childsubagentLive"), page.dialog)
    page.confirm_dialog("Cancel")

    page.locator("#query").fill("numbat")
    expect(page.locator("mark")).to_be_visible()
    page.expect_text("Cold child")
    page.expect_text("started by Parent")
    page.open_view(f"session?id={parent}")
    page.click_button("Delete")
    page.confirm_dialog("Delete")
    page.expect_notice("Moved 3 sessions to the trash.")
    page.open_view("trash")
    page.expect_text("2 subagents")
    page.click_button("Restore", page.get_row("Parent"))
    page.confirm_dialog("Restore")
    page.expect_text("The trash is empty.")


def test_review_is_searched_filtered_sorted_and_paged(home, visit):
    for index in range(60):
        home.add_session(f"word{index}", title=f"Chat {index}", days=30 + index, cwd=f"/work/{'ab'[index % 6 == 0]}")
    home.write_registry(pinned=[home.add_session(title="Pinned")])
    home.add_session(title="Fresh", days=1)
    home.run("plan")
    page = visit("review")
    page.get_by_label("Page").fill("3")
    page.keyboard.press("Enter")
    page.expect_titles(*(f"Chat {index}" for index in range(50, 60)))
    page.click_button("b")
    page.get_by_label("Order").select_option("Oldest first")
    page.expect_titles(*(f"Chat {index}" for index in range(54, -1, -6)))
    page.click_button("pinned")
    page.expect_titles("Pinned")
    page.click_button("Planned (60)")
    page.locator("#query").fill("word41")
    page.expect_titles("Chat 41")
    expect(page.locator("mark")).to_have_text("word41")


def test_scroll_and_search_are_stored_per_history_entry(home, visit):
    for index in range(55):
        home.add_session("wombat", title=f"Chat {index}", answer="A line.\n\n" * 60, days=30 + index)
    home.run_sweep()
    page = visit("sessions?q=wombat&sort=recent")
    page.click_button("Next")
    expect(page.get_row("Chat 25")).to_be_in_viewport()
    link = page.get_by_role("link", name="Chat 47")
    link.scroll_into_view_if_needed()
    page.wait_for_function(
        "() => Object.values(sessionStorage).some((state) => JSON.parse(state).scroll === scroller.scrollTop)"
    )
    scroll_top = page.get_scroll_top()
    link.click()
    expect(page.locator(".user mark")).to_be_in_viewport()
    page.click_button("Restore")
    page.expect_notice("Restored 1 session.")
    page.click_button("Back")
    page.expect_text("Live", page.get_row("Chat 47"))
    expect(page.locator("#query")).to_have_value("wombat")
    expect(page.messages).to_be_empty()
    assert page.get_scroll_top() == scroll_top > 0
