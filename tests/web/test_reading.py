import base64
import hashlib

from tests.support.browser import expect, needs_browser
from tests.support.home import corrupt_byte
from tools.logs import build_text_blocks

pytestmark = needs_browser

HTML_PAYLOAD = '<img src=x onerror="document.title=1"><b>bold</b>'
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


def add_long_session(home, steps=400):
    """Add three messages per step, with a rare word in the answer of step 350 and twice in the output of step 390."""
    log = home.build_log("Start").add_title("Long")
    for step in range(steps):
        log.add_answer(f"Step {step}" + " has a **wombat**" * (step == 350))
        log.add_tool_call(
            "bash", {"command": f"run {step}"}, "ok\n" * 90 + "a wombat, another wombat" if step == 390 else "ok"
        )
    return home.write_log(log)


def test_hit_opens_at_its_word_and_the_matches_can_be_navigated(home, visit):
    add_long_session(home)
    home.run_sweep()
    page = visit("sessions?q=wombat")
    page.get_by_role("link", name="Long").click()
    current = page.locator("mark.current")
    expect(current).to_be_in_viewport()
    expect(page.locator("strong > mark.current")).to_have_text("wombat")
    assert page.locator(".message").count() < 60
    for match_counter in ("1/2", "2/2"):
        page.click_button("Next match")
        expect(page.locator("#matches")).to_have_text(f"2 of 2 ({match_counter})")
        expect(page.locator("details[open] pre mark.current")).to_be_in_viewport()
    page.click_button("Next match")
    expect(page.locator("#matches")).to_have_text("1 of 2")
    for sticky_element in (page.get_by_role("heading", name="Long"), page.get_button("Restore")):
        expect(sticky_element).to_be_in_viewport()

    page.get_by_label("Find in this session").fill('"step 7"')
    page.keyboard.press("Enter")
    expect(current).to_have_text("Step 7")
    page.click_button("Go to the end")
    expect(page.get_by_text("Step 399")).to_be_in_viewport()
    page.wait_for_function(
        "() => Object.values(sessionStorage).some((state) => JSON.parse(state).readingPosition?.position > 1100)"
    )
    page.reload()
    expect(page.get_by_text("Step 399")).to_be_in_viewport()


def test_double_click_on_show_more_adds_each_message_once(home, visit):
    page = visit(f"session?id={add_long_session(home, steps=70)}")
    with page.delay_requests("session") as pending_routes:
        page.click_repeatedly(page.get_button("Show more"))
        assert len(pending_routes) == 1
    expect(page.locator(".assistant .text")).to_have_text([f"Step {step}" for step in range(70)])
    expect(page.get_button("Show more")).to_be_hidden()


def test_markdown_is_rendered_steps_are_folded_and_only_attached_images_load(home, visit):
    digest = hashlib.sha256(PIXEL).hexdigest()
    stored = home.path / "attachments" / "v1" / "objects" / digest[:2] / digest
    stored.parent.mkdir(parents=True)
    stored.write_bytes(PIXEL)
    images = [
        {"type": "image", "attachment": {"attachmentId": f"sha256:{image_digest}"}}
        for image_digest in (digest, "0" * 64)
    ]
    log = home.build_log().add_event("user/message", content=build_text_blocks("See") + images, source={"kind": "user"})
    answer = "## Plan\n\n| a | b |\n|--:|---|\n| 1 | 2 |\n\n```py\nx = 1\n```\n\n**注意：**先备份\n\n"
    links = "![far](http://127.0.0.1:9/x.png) [near](/api/trash) [run](javascript:alert(1))"
    log.add_answer(answer + links, reasoning="Thinking\n\n" + "hard " * 99).add_tool_call(
        "write", {"text": 'say "hi"\nbye'}, "Done"
    )
    session = home.write_log(log)
    home.run_sweep()
    stored.unlink()
    page = visit(f"session?id={session}")
    expect(page.locator(".assistant :is(h2, td.right, .text strong)")).to_have_text(["Plan", "1", "注意："])
    assert "monospace" in page.locator(".assistant pre").evaluate("(code) => getComputedStyle(code).fontFamily")
    expect(page.locator(".assistant a[href]")).to_have_text(["far"])
    expect(page.locator(".reasoning .text")).to_be_hidden()
    expect(page.locator(".tool pre").first).to_be_hidden()
    page.locator(".tool summary").click()
    assert page.locator(".tool pre").all_inner_texts() == ['say "hi"\nbye', "Done"]
    page.expect_text("The home no longer has this image.")
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 1)


def test_damaged_log_shows_what_can_be_read_and_a_deep_search_reports_it(home, visit):
    session = home.write_log(
        home.build_log("The start").add_title("Broken").add_answer("Early").add_answer("Late " * 50).add_answer("Last")
    )
    home.run_sweep()
    corrupt_byte(home.get_log_file(session, "cold"))
    page = visit(f"session?id={session}")
    page.expect_text("The rest of “Broken” cannot be read")
    page.expect_text("Early")
    page.open_view("sessions?q=absent&deep=1")
    page.expect_text("1 log could not be read to the end.")


def test_html_stays_text_in_every_view(home, visit):
    def assert_markup_is_escaped():
        log = (
            home.build_log(HTML_PAYLOAD, cwd="/<b>bold")
            .add_title(HTML_PAYLOAD)
            .add_answer(HTML_PAYLOAD, reasoning=HTML_PAYLOAD)
        )
        return home.write_log(log.add_tool_call(HTML_PAYLOAD, {HTML_PAYLOAD: HTML_PAYLOAD}, HTML_PAYLOAD))

    cold, trashed = assert_markup_is_escaped(), assert_markup_is_escaped()
    home.run_sweep()
    home.run("delete", trashed, "--yes")
    assert_markup_is_escaped()
    home.run("plan")
    page = visit("settings")
    for view in ("overview", "review", "sessions", "trash", "sessions?q=bold", f"session?id={cold}&q=bold"):
        page.open_view(view)
        page.expect_text("<b>bold" if view == "overview" else HTML_PAYLOAD)
        assert page.locator("main img, main b").count() == 0
        assert page.title() == "coldstore"
