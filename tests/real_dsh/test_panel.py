"""The sidebar panel in the real DSH. Starting DSH is slow, so each test runs several checks in one tab."""

from datetime import date, timedelta

import pytest

from pipeline.archive.transaction.lock import hold_run_lock
from tests.support.corruption import flip_bit
from tests.support.dsh_driver import DshDriver, format_reference, wait_until
from tests.support.home import KEEP_NOTHING, Home, open_home_store
from tests.support.packs import generate_random_text, list_packs

pytestmark = [pytest.mark.isolated, pytest.mark.slow]

SENTENCE = "上线之前要把 Redis 的过期时间改成十分钟。"


def expect(locator):
    """Return Playwright's assertions. It is imported here, because some platforms collect tests without it."""
    from playwright import sync_api

    return sync_api.expect(locator)


class Panel:
    """The locators and actions of the panel in a DSH tab."""

    def __init__(self, page):
        self.page = page
        self.view = page.locator(".coldstore:visible")
        self.rows = self.view.locator("> div > ul > li")
        self.titles = self.rows.locator("> .coldstore-row .coldstore-title")
        self.search_box = page.get_by_role("searchbox", name="Search cold sessions")
        self.alerts = self.view.get_by_role("alert")
        self.selected_session = page.get_by_role("tree").get_by_role("treeitem", selected=True)

    def show_list(self, query=""):
        """Open the list, search for `query`, and wait for the reply."""
        if self.get_button("Back").is_visible():
            self.get_button("Back").click()
        if not self.search_box.is_visible():
            self.page.get_by_role("button", name="Cold sessions").click()
        if self.search_box.input_value() != query:
            with self.page.expect_response(
                lambda response: response.url.endswith("/list") and response.request.post_data_json["query"] == query
            ):
                self.search_box.fill(query)

    def get_button(self, name):
        return self.view.get_by_role("button", name=name, exact=True)

    def get_row(self, title):
        return self.rows.filter(has=self.page.get_by_text(title, exact=True)).first

    def get_row_button(self, title):
        return self.get_row(title).locator("[data-session]").first

    def continue_session(self, title):
        self.get_row(title).get_by_role("button", name="Continue", exact=True).click()


def install_plugin(home, tmp_path):
    home.set_policy(**KEEP_NOTHING)
    home.run("plugin", "install")
    return DshDriver(home, tmp_path / "project")


def test_panel_lists_filters_selects_and_reads(home, tmp_path):
    dsh = install_plugin(home, tmp_path)
    note_ids = [home.add_session(f"Note {days}", title=f"Note {days}", days=days) for days in range(10, 45)]
    home.add_session("Voles graze", title="Ancient", cwd="/work/other", days=400)
    parent = home.add_session("Count the numbats", title="Survey", days=50)
    for number in range(40):
        home.add_session(f"Count numbats in field {number}", title=f"Field {number}", parent=parent, days=50)
    side_log = home.build_log("About quolls", days=50, parentSession=parent, origin="side")
    home.write_log(side_log.add_title("Aside"))
    answer = "\n\n".join(["先说 Redis 的安装。", *(f"第 {number} 段。" for number in range(60)), SENTENCE])
    log = home.build_log("缓存", days=60).add_title("Cache").add_answer(answer)
    for number in range(130):
        log.add_answer(f"step {number}")
    home.write_log(log.add_tool_call("bash", {"command": "make deploy"}, "ok"))
    home.run_sweep()
    with dsh.start_web(page=True) as web, web.open_tab() as page:
        panel = Panel(page)
        check_paging_moves_the_focus_to_the_first_new_row(panel)
        check_new_search_resets_the_scroll_position(panel)
        check_filters_and_sort_orders(panel)
        check_family_is_one_row(panel)
        check_side_conversation_is_not_called_a_subagent(panel)
        check_partial_match_is_listed_but_not_selected_with_all(panel)
        check_reader_opens_at_the_passage_of_the_snippet(panel)
        check_later_messages_get_the_focus(panel)
        check_outline_opens_a_command(panel)
        check_escape_closes_the_reader_and_focuses_its_row(panel)
        check_list_follows_a_terminal(panel, home, note_ids[0])
        check_selected_rows_are_restored(panel, home, note_ids[1:3])


def check_paging_moves_the_focus_to_the_first_new_row(panel):
    panel.show_list()
    expect(panel.rows).to_have_count(30)
    panel.get_button("Show more").press("Enter")
    expect(panel.get_row_button("Note 40")).to_be_focused()


def check_new_search_resets_the_scroll_position(panel):
    assert panel.view.evaluate("view => view.scrollTop") > 0
    panel.show_list("note")
    wait_until(lambda: panel.view.evaluate("view => view.scrollTop") == 0)


def check_filters_and_sort_orders(panel):
    panel.show_list()
    panel.view.get_by_label("Project").select_option("/work/other")
    expect(panel.titles).to_have_text(["Ancient"])
    panel.get_button("Clear filters").click()
    for label, days in (("From", 100), ("To", 47)):
        panel.view.get_by_role("textbox", name=label).fill(str(date.today() - timedelta(days)))
    expect(panel.titles).to_have_text(["Survey", "Cache"])
    panel.view.get_by_label("Sort").select_option("oldest")
    expect(panel.titles).to_have_text(["Cache", "Survey"])
    panel.get_button("Clear filters").click()
    panel.view.get_by_label("Sort").select_option("")


def check_family_is_one_row(panel):
    panel.show_list("numbats")
    expect(panel.titles).to_have_text(["Survey"])
    panel.view.get_by_text("Subagents: 40").click()
    panel.get_button("Show more").press("Enter")
    expect(panel.view.locator(".coldstore-members [data-session]").nth(10)).to_be_focused()


def check_side_conversation_is_not_called_a_subagent(panel):
    panel.show_list("quolls")
    expect(panel.rows).to_contain_text(["Side conversation"])
    expect(panel.rows).not_to_contain_text(["Subagent"])


def check_partial_match_is_listed_but_not_selected_with_all(panel):
    panel.show_list("count numbats field")
    expect(panel.titles).to_have_text(["Survey"])
    panel.show_list("voles quolls")
    expect(panel.rows).to_contain_text(["Partial match"] * 2)
    expect(panel.view.get_by_label("Select all shown")).to_have_count(0)


def check_reader_opens_at_the_passage_of_the_snippet(panel):
    panel.show_list(SENTENCE)
    panel.get_row_button("Cache").click()
    expect(panel.view.locator("p", has_text=SENTENCE)).to_be_in_viewport()


def check_later_messages_get_the_focus(panel):
    panel.get_button("Show later messages").press("Enter")
    expect(panel.view.locator(".coldstore-message:focus")).to_have_text("step 59")


def check_outline_opens_a_command(panel):
    panel.get_button("Outline").click()
    expect(panel.view.get_by_role("navigation").get_by_role("button")).to_have_text(["缓存", "Ran make deploy"])
    panel.get_button("Ran make deploy").click()
    expect(panel.view.locator(".coldstore-message:focus", has_text="make deploy")).to_be_in_viewport()


def check_escape_closes_the_reader_and_focuses_its_row(panel):
    panel.page.keyboard.press("Escape")
    expect(panel.get_row_button("Cache")).to_be_focused()
    panel.page.keyboard.press("Enter")
    expect(panel.get_button("Back")).to_be_focused()
    panel.page.keyboard.press("Enter")
    expect(panel.get_row_button("Cache")).to_be_focused()


def check_list_follows_a_terminal(panel, home, session_id):
    panel.show_list()
    expect(panel.titles.first).to_have_text("Note 10")
    home.run("restore", session_id)
    expect(panel.titles.first).to_have_text("Note 11")
    home.run("freeze", session_id)
    expect(panel.titles.first).to_have_text("Note 10")


def check_selected_rows_are_restored(panel, home, session_ids):
    for title in ("Note 11", "Note 12"):
        panel.view.get_by_role("checkbox", name=f"Select {title}").check()
    panel.get_button("Restore").press("Enter")
    expect(panel.view.get_by_role("status")).to_contain_text("Sessions restored: 2.")
    expect(panel.get_row_button("Note 14")).to_be_focused()
    assert home.get_live_ids() >= set(session_ids)


def test_panel_and_references_explain_failures_and_recover(tmp_path):
    home = Home(tmp_path / "home", tmp_path / "disk")
    dsh = install_plugin(home, tmp_path)
    log = home.build_log(cwd=str(dsh.project)).add_title("Damaged")
    for seed in range(12):
        log.add_answer(generate_random_text(60_000, seed))
    home.write_log(log)
    home.run_sweep()
    home.run("pack", "--all")
    (pack,) = list_packs(home)
    flip_bit(pack, pack.stat().st_size * 3 // 4)
    moved_id = home.add_session(title="Moved", cwd=str(tmp_path / "removed"))
    with dsh.open_sdk() as harness:
        ids = {title: harness.run(title).session_id for title in ("Archived", "Late", "Trashed", "Referenced")}
    with dsh.start_web(page=True) as web, web.open_tab() as page:
        web.archive_session(ids["Archived"])
        home.run(
            "freeze", *home.get_live_ids() - {web_id for web_id, row in web.list_sessions().items() if row["blank"]}
        )
        panel = Panel(page)
        check_damaged_pack_shows_no_text(panel)
        check_error_belongs_to_one_session(panel)
        check_missing_directory_needs_confirmation(panel, home, moved_id)
        check_late_restore_does_not_replace_the_view(panel, home)
        check_archived_session_opens(panel)
        check_reference_to_the_trash_is_explained(panel, home, ids["Trashed"])
        home.cold.rename(tmp_path / "unmounted")
        check_references_without_the_cold_disk(panel, web, dsh.model, cold_id=ids["Referenced"], live_id=ids["Late"])
        check_error_ends_when_the_cold_disk_returns(panel, lambda: (tmp_path / "unmounted").rename(home.cold))


def check_damaged_pack_shows_no_text(panel):
    panel.show_list()
    panel.get_row_button("Damaged").click()
    expect(panel.alerts).to_contain_text("its pack is damaged")
    expect(panel.view.locator(".coldstore-message")).to_have_count(0)


def check_error_belongs_to_one_session(panel):
    panel.show_list()
    panel.continue_session("Damaged")
    expect(panel.get_row("Damaged").get_by_role("alert")).to_contain_text("was not restored")
    expect(panel.alerts).to_have_count(1)
    panel.get_row_button("Late").click()
    expect(panel.view.locator(".coldstore-message").first).to_have_text("Late")
    expect(panel.alerts).to_have_count(0)


def check_missing_directory_needs_confirmation(panel, home, session_id):
    panel.show_list()
    panel.continue_session("Moved")
    expect(panel.alerts).to_contain_text("does not exist")
    panel.get_button("Continue anyway").click()
    expect(panel.search_box).to_be_hidden()
    assert session_id in home.get_live_ids()


def check_late_restore_does_not_replace_the_view(panel, home):
    panel.show_list()
    with hold_run_lock(open_home_store(home)):
        panel.continue_session("Late")
        panel.search_box.fill("Archived")
    expect(panel.view.get_by_role("status")).to_contain_text("“Late” is back in DSH's list.")
    expect(panel.search_box).to_be_focused()


def check_archived_session_opens(panel):
    panel.continue_session("Archived")
    expect(panel.selected_session).to_contain_text("Archived")


def send_prompt(page, text):
    page.get_by_role("textbox").last.fill(text)
    page.keyboard.press("Enter")


def check_reference_to_the_trash_is_explained(panel, home, session_id):
    home.run("delete", session_id, "--yes")
    send_prompt(panel.page, f"Read {format_reference(session_id)}")
    expect(panel.page.get_by_text("“Trashed” is in coldstore's trash").first).to_be_visible()


def check_references_without_the_cold_disk(panel, web, model, cold_id, live_id):
    send_prompt(panel.page, f"Read {format_reference(cold_id)}")
    expect(panel.page.get_by_text("the cold tier cannot be read").first).to_be_visible()
    web.send_prompt(web.create_session(), f"Compare with {format_reference(live_id)}")
    wait_until(lambda: model.was_sent("Compare with", "Late"))


def check_error_ends_when_the_cold_disk_returns(panel, mount_disk):
    panel.page.get_by_role("button", name="Cold sessions").click()
    panel.search_box.fill("")
    expect(panel.alerts).to_contain_text("Mount")
    mount_disk()
    expect(panel.titles).to_have_text(["Referenced", "Damaged"])
    expect(panel.view.locator(".coldstore-notice")).to_have_count(0)
