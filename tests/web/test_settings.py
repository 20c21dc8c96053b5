from tests.support.browser import expect, needs_browser

pytestmark = needs_browser


def test_edits_survive_the_theme_the_language_and_a_reload_and_rules_are_rows(home, visit):
    original_policy = "# mine\nrules:\n  # old work\n  - {cwd: /old, retainDays: 1}\n"
    home.policy_file.write_text(original_policy, encoding="utf-8")
    page = visit("settings", COLDSTORE_RETAIN_DAYS="3")
    page.expect_text("$COLDSTORE_RETAIN_DAYS overrides this with 3")
    page.locator("#maxLiveBytes").press_sequentially("500 MiB")
    page.click_button("Add a rule")
    new_rule = page.get_by_role("group", name="Rule 2")
    new_rule.get_by_label("Directory").fill("thesis")
    new_rule.get_by_label("What happens").select_option("Keep live for good")
    for switch in ("Dark", "中文", "English"):
        page.click_button(switch)
    page.reload()
    page.click_button("Save")
    page.expect_text("Start it with /, ~", new_rule)
    assert home.policy_file.read_text(encoding="utf-8") == original_policy
    new_rule.get_by_label("Directory").fill("~/thesis/**")
    page.click_button("Move up", new_rule)
    page.locator("#maxLiveBytes").press("Enter")
    page.expect_notice("Saved.")
    expect(page.locator("#maxLiveBytes")).to_have_value("500 MiB")
    assert home.policy_file.read_text(encoding="utf-8") == (
        original_policy.replace("rules:\n", 'rules:\n  - {cwd: "~/thesis/**", keep: true}\n')
        + "maxLiveBytes: 500 MiB\n"
    )


def test_page_starts_on_a_bad_policy_and_repairs_it(home, visit):
    home.policy_file.write_text("retainDays: soon  # why\nkeepPin: true\n", encoding="utf-8")
    page = visit()
    page.click_button("Open Settings")
    page.expect_text("Enter a number of days")
    page.locator("#retainDays").fill("14")
    page.click_button("Remove")
    expect(page.get_button("Remove")).to_have_count(0)
    page.click_button("Save")
    page.expect_text("Dry run is on: sweeps move nothing.", page.locator("#banner"))
    assert home.policy_file.read_text(encoding="utf-8") == "retainDays: 14  # why\n"


def test_language_and_theme_survive_a_restart(visit):
    page = visit()
    light_background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    for switch in ("Dark", "中文"):
        with page.expect_response("**/api/preferences"):
            page.click_button(switch)
    # A switch loads the view again, and the server logs a warning if it stops with requests still queued.
    page.expect_text("概览")
    page.open_view("settings")
    page.server.terminate()
    page = visit()
    page.expect_text("概览")
    expect(page.locator("body")).not_to_have_css("background-color", light_background)
