import pytest

from tests.support.browser import needs_browser
from tests.support.dsh_driver import DshDriver, wait_until
from tests.support.home import NO_RETENTION
from tests.support.model_server import build_subagent_step

pytestmark = [pytest.mark.isolated, pytest.mark.slow, needs_browser]


def test_dsh_lists_and_resumes_a_family_restored_from_the_page(home, visit, tmp_path):
    dsh = DshDriver(home, tmp_path / "project")
    home.set_policy(keepSubagents=False, keepUnread=False, packAfterDays=0, **NO_RETENTION)
    child_prompt = dsh.model.add_script("Count the wombats", "Eleven wombats")
    with dsh.open_sdk() as harness:
        parent = harness.run(
            dsh.model.add_script("Ask about numbats", build_subagent_step(child_prompt), "Asked")
        ).session_id
        wait_until(lambda: dsh.model.was_sent("Ask about numbats", "Eleven wombats"))
    family = home.run_sweep()
    assert len(family) == 2
    assert not home.get_live_ids()

    page = visit("sessions")
    page.expect_text("1 subagent")
    page.click_button("Restore")
    page.confirm_dialog("Restore")
    page.expect_notice("Restored 2 sessions.")

    with dsh.start_web() as web:
        assert web.list_sessions().keys() == family
    with dsh.open_sdk() as harness:
        assert harness.resume_session(parent).run("Go on").finish_reason == "completed"
    assert dsh.model.was_sent("Ask about numbats", "Eleven wombats", "Go on")


def test_session_that_dsh_holds_open_is_neither_frozen_nor_deleted(home, visit, tmp_path):
    dsh = DshDriver(home, tmp_path / "project")
    home.set_policy(keepUnread=False, **NO_RETENTION)
    with dsh.open_sdk() as harness:
        session = harness.run(dsh.model.add_script("Count the wombats", "Eleven wombats")).session_id
        home.run("plan")
        page = visit("review?part=keep")
        page.expect_text("open in DSH", page.locator("#results"))
        page.open_view(f"session?id={session}")
        page.expect_text("Eleven wombats")
        page.click_button("Delete")
        page.expect_notice("Nothing was deleted.")
        page.expect_notice("is open in DSH.")
    assert home.get_live_ids() == {session}
