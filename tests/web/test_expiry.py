"""The page shows planned deletions apart from freezes, and edits the expiry keys."""

import pytest

from tests.support.browser import expect, needs_browser
from tests.support.expiry import get_trash_ids

pytestmark = needs_browser


@pytest.fixture
def session_ids(home):
    """Stage a plan that freezes one session, deletes two and destroys one. Return the ids by title."""
    ids = {title: home.add_session("你好", title=title, days=400) for title in ("过期", "重要", "垃圾")}
    home.run("sweep")
    home.run("delete", ids["垃圾"], "--yes")
    ids["闲置"] = home.add_session("你好", title="闲置")
    home.set_policy(deleteAfterDays=365, emptyTrashAfterDays=0)
    home.run("plan")
    return ids


def test_review_lists_deletions_apart_and_commits_and_undoes_them(home, session_ids, visit):
    page = visit("review")
    page.expect_titles("闲置")
    page.get_by_text("To destroy (1)").click()
    page.expect_titles("垃圾")
    page.get_by_text("To the trash (2)").click()
    page.get_row("重要").locator(".star").click()
    page.expect_text("To the trash (1)")
    page.click_button("Commit")
    page.expect_text("1 cold session", page.dialog)
    page.expect_text("cannot be undone", page.dialog)
    page.confirm_dialog("Commit")
    page.expect_notice("Moved 1 cold session to the trash.")
    assert get_trash_ids(home) == {session_ids["过期"]}
    page.click_button("Undo")
    page.confirm_dialog("Restore")
    page.expect_notice("Restored")
    assert home.get_cold_ids() == {session_ids["过期"], session_ids["重要"]}


def test_review_of_deletions_is_in_chinese(session_ids, visit):
    page = visit("review")
    page.click_button("中文")
    page.expect_text("将把 2 个冷会话")
    page.expect_text("将永久销毁回收站中的 1 项")
    page.assert_no_english()


def test_settings_edit_the_keys_and_the_deletion_of_each_rule(home, visit):
    home.policy_file.write_text("rules:\n  - {cwd: /thesis, deleteAfterDays: null}\n  - {cwd: /tmp, retainDays: 1}\n")
    page = visit("settings")
    first_rule, second_rule = (page.get_by_role("group", name=f"Rule {number}") for number in (1, 2))
    expect(first_rule.get_by_label("When it is deleted")).to_have_value("never")
    first_rule.get_by_label("Directory").fill("/thesis/**")
    second_rule.get_by_label("When it is deleted").select_option("Delete after")
    second_rule.get_by_label("Idle time before deleting").fill("３０")
    page.locator("#deleteAfterDays").fill("365")
    page.click_button("中文")
    page.expect_text("何时删除会话")
    page.locator("#emptyTrashAfterDays").fill("14")
    page.click_button("保存")
    page.expect_notice("已保存")
    assert home.policy_file.read_text() == (
        'rules:\n  - {cwd: "/thesis/**", deleteAfterDays: null}\n'
        '  - {cwd: "/tmp", retainDays: 1, deleteAfterDays: 30}\n'
        "deleteAfterDays: 365\nemptyTrashAfterDays: 14\n"
    )
