"""The plugin, installed from a wheel, in the real DSH."""

import asyncio
import json
import re
import shutil
from pathlib import Path

import pytest
from psutil import process_iter

from tests.support.dsh_driver import DshDriver, format_reference, get_title, wait_until
from tests.support.home import NO_RETENTION, Home, edit_json
from tests.support.model_server import ANSWER, build_subagent_step, build_tool_step
from tests.support.patch_files import PATCH_FILES

pytestmark = [pytest.mark.isolated, pytest.mark.slow]

QUESTION = "Why did we put an index on the orders table?"
OLD_ANSWER = "Because the **checkout** page scanned every order: 4 s down to 12 ms."
API_KEY = "sk-" + "A1b2" * 8


@pytest.fixture
def install_plugin(home, tmp_path, terminal):
    """Return a function that installs the plugin and returns a driver. Call it in the isolated test body."""

    def install_plugin():
        home.set_policy(**NO_RETENTION, keepUnread=False, keepSubagents=False)
        terminal("plugin", "install")
        return DshDriver(home, tmp_path / "project")

    return install_plugin


def create_cold_session(dsh, terminal):
    """Create a session in the project's workspace, freeze it, and return its id."""
    with dsh.start_web() as web:
        session_id = web.run_chat(
            dsh.model.add_script("The orders table needs an index", OLD_ANSWER), lambda row: get_title(row) == ANSWER
        )
    terminal("freeze", session_id)
    return session_id


def test_model_finds_and_reads_sessions_of_its_own_project_only(install_plugin, home, terminal):
    dsh = install_plugin()
    local_id = home.add_session(
        "The orders table needs an index", answer=f"{OLD_ANSWER} Use {API_KEY}.", cwd=str(dsh.project)
    )
    foreign_id = home.add_session(QUESTION, answer="A secret of the neighbours", cwd=f"{dsh.project}/below")
    terminal("sweep")
    live = home.add_session("Orders table, index again", answer="Still there", cwd=str(dsh.project))

    def build_read_step(search_result):
        return build_tool_step(
            "coldstore_read", id=local_id, around=int(re.search(rf'"{local_id}" around=(\d+)', search_result)[1])
        )

    steps = [build_tool_step("coldstore_search", query=QUESTION), build_read_step]
    steps += [
        build_tool_step("coldstore_read", id=foreign_id),
        build_tool_step("coldstore_restore", id=foreign_id),
        build_tool_step("coldstore_restore", id=local_id),
    ]
    with dsh.open_sdk() as harness:
        current_id = harness.run(dsh.model.add_script(QUESTION, *steps)).session_id
    search_result, read_result, *refused, unapproved_result = dsh.model.tool_results
    assert live in search_result
    assert current_id not in search_result
    assert foreign_id not in search_result
    assert f"> {OLD_ANSWER} Use [masked]." in read_result
    assert dsh.model.was_sent(OLD_ANSWER)
    assert all("No session in this directory" in text for text in refused)
    assert len(refused) == 2
    assert not dsh.model.was_sent("neighbours")
    assert not dsh.model.was_sent(API_KEY)
    # The SDK has no user who could approve the restore.
    assert unapproved_result.startswith("Error")
    assert home.get_cold_ids() == {local_id, foreign_id}


def test_model_cannot_change_its_scope_with_cd(install_plugin, home, tmp_path):
    dsh = install_plugin()
    (other_directory := tmp_path / "other").mkdir()
    local = home.add_session("Wombats dig", cwd=str(dsh.project))
    home.add_session("Wombats graze", cwd=str(other_directory))
    steps = [
        build_tool_step("working_directory", cd=str(other_directory)),
        build_tool_step("coldstore_search", query="wombats"),
    ]
    with dsh.open_sdk() as harness:
        harness.run(dsh.model.add_script("Look around", *steps))
    new_directory, search_result = dsh.model.tool_results
    assert new_directory == str(other_directory)
    assert re.findall(r'id="(.*)" around', search_result) == [local]


def test_packed_session_is_found_read_and_continued_in_the_panel_and_leaves_when_frozen(install_plugin, home, terminal):
    from playwright.sync_api import expect

    dsh = install_plugin()
    session_id = create_cold_session(dsh, terminal)
    terminal("pack", "--all")
    assert not list((home.cold / "sessions").iterdir())
    with dsh.open_sdk() as harness:
        # This exceeds the number of sessions that the plugin announces individually.
        frozen_ids = [harness.run("Soon to be frozen").session_id for _ in range(22)]
    with dsh.start_web(page=True) as web, web.open_tab() as page:
        loads, tree = [], page.get_by_role("tree")
        page.on("load", loads.append)
        page.get_by_role("button", name="Cold sessions").click()
        page.get_by_role("searchbox", name="Search cold sessions").fill("which page scanned orders slowly?")
        page.locator(".coldstore mark", has_text="scanned").click()
        expect(page.locator(".coldstore-message strong")).to_have_text("checkout")
        expect(page.locator(".coldstore-message mark", has_text="scanned")).to_be_visible()
        page.get_by_role("button", name="Continue").dblclick()
        expect(tree.get_by_role("treeitem", selected=True)).to_contain_text(ANSWER)
        dsh.model.add_script("And the refunds?", "They have one too.")
        page.get_by_role("textbox").last.fill("And the refunds?")
        page.keyboard.press("Enter")
        expect(page.get_by_text("They have one too.")).to_be_visible()
        assert dsh.model.was_sent(OLD_ANSWER, "And the refunds?")
        assert session_id in web.get_workspace()["sessions"]

        tree.get_by_text("Ungrouped").click()
        rows = tree.get_by_text("Soon to be frozen")
        expect(rows.first).to_be_visible()
        terminal("freeze", *frozen_ids)
        expect(rows).to_have_count(0)
        terminal("restore", frozen_ids[0])
        expect(rows).to_have_count(1)
        assert loads == []
        assert "coldstore:" not in web.read_output()


def test_in_chinese_the_person_is_asked_before_a_restore_and_settings_lead_to_the_page(install_plugin, home, terminal):
    from playwright.sync_api import expect

    dsh = install_plugin()
    session_id = create_cold_session(dsh, terminal)
    with dsh.start_web(page=True) as web, web.open_tab("zh-CN") as page:
        page.get_by_role("textbox").last.fill(
            dsh.model.add_script("恢复", *[build_tool_step("coldstore_restore", id=session_id)] * 2)
        )
        page.keyboard.press("Enter")
        expect(page.get_by_text(f"将冷会话“{ANSWER}”")).to_be_visible()
        page.get_by_role("button", name="拒绝").click()
        wait_until(lambda: dsh.model.tool_results)
        assert "rejected" in dsh.model.tool_results[0]
        assert home.get_cold_ids() == {session_id}
        page.get_by_role("button", name="允许一次").click()
        wait_until(lambda: dsh.model.was_sent("Restored") and session_id in web.get_workspace()["sessions"])

        page.get_by_text("更多", exact=True).click()
        page.get_by_role("menuitem", name="设置").click()
        page.get_by_role("button", name="冷存储").click()
        expect(page.locator(".coldstore-figure", has_text="冷会话")).to_contain_text("0 个")
        with page.context.expect_page() as opened:
            page.get_by_role("button", name="打开 coldstore").click()
        expect(opened.value.get_by_role("heading", level=1)).to_be_visible()
    wait_until(
        lambda: not any("pipeline.plugin" in (process.info["cmdline"] or ()) for process in process_iter(["cmdline"]))
    )


def test_running_dsh_follows_a_terminal_and_takes_slash_commands_and_references(install_plugin, home, terminal):
    dsh = install_plugin()
    session_id = create_cold_session(dsh, terminal)
    with dsh.open_sdk() as harness:
        named, referenced, hidden = (harness.run(f"About {word}").session_id for word in ("索引", "wombats", "voles"))
    terminal("sweep")
    with dsh.start_web() as web:
        dsh.model.conversations.clear()
        current_id = web.run_chat("Hello", get_title)
        assert "Ungrouped" not in terminal("restore", session_id)
        wait_until(lambda: session_id in web.get_workspace()["sessions"])
        assert get_title(web.list_sessions()[session_id]) == ANSWER

        assert f"/coldstore restore {named}" in web.run_command(current_id, "/coldstore search 索引")["text"]
        assert web.run_command(current_id, f"/coldstore restore {named}") == {
            "kind": "success",
            "text": "Restored “About 索引”.",
        }
        assert get_title(web.list_sessions()[named]) == "About 索引"
        assert [web.run_command(current_id, f"/coldstore {line}")["kind"] for line in ("", "restore --all")] == [
            "error"
        ] * 2
        web.send_prompt(current_id, f"Compare {format_reference(referenced)} with {format_reference(session_id)}")
        wait_until(lambda: dsh.model.was_sent("Compare", "About wombats", "checkout"))
        # Passing a reference to a subagent bypasses neither the agent's scope nor the user's approval.
        web.send_prompt(
            current_id, dsh.model.add_script("Delegate", build_subagent_step(f"Read {format_reference(hidden)}"))
        )
        wait_until(lambda: dsh.model.tool_results and not any(row["running"] for row in web.list_sessions().values()))
        assert home.get_cold_ids() == {hidden}
        assert not dsh.model.was_sent("About voles")


def test_panel_loads_nothing_that_an_answer_names(install_plugin, home, terminal):
    from playwright.sync_api import expect

    dsh = install_plugin()
    base_url = f"{dsh.model.url}/remote"
    answers = [
        f"![inline]({base_url}/1.png) and `vec![1]`",
        f"![full][a] ![collapsed][] ![a]\n\n[a]: {base_url}/2.png\n[collapsed]: <{base_url}/3.png>",
        f"[![linked]({base_url}/4.png)]({base_url}/5)\n\n| a |\n|---|\n| ![cell]({base_url}/6.png) |",
        f"Note[^1] and $`$ ![after math]({base_url}/7.png) `\n\n[^1]: ![footnote]({base_url}/8.png)",
        f'![a](b) <img src="{base_url}/9.png">',
        # These have no Markdown image, so DSH's own component renders them.
        f'<img src="{base_url}/10.png"><iframe src="{base_url}/11"></iframe><style>@import "{base_url}/12";</style>',
        f"$\\includegraphics{{{base_url}/13.png}}$ [link]({base_url}/14.png) {base_url}/15",
        f'```svg\n<svg><image href="{base_url}/16.png"/></svg>\n```',
        f'```mermaid\ngraph TD; A@{{ img: "{base_url}/17.png" }}\n```',
    ]
    log = home.build_log("Show the charts").add_title("Charts")
    for answer in answers:
        log.add_answer(answer)
    home.write_log(log)
    terminal("sweep")
    with dsh.start_web(page=True) as web, web.open_tab() as page:
        requested_urls = []
        page.context.on("request", lambda request: requested_urls.append(request.url))
        page.get_by_role("button", name="Cold sessions").click()
        page.locator(".coldstore-title", has_text="Charts").click()
        messages = page.locator(".coldstore-message")
        expect(messages).to_have_count(len(answers) + 1)
        # DSH loads an image lazily, once it is near the viewport.
        for message in messages.all():
            message.scroll_into_view_if_needed()
        page.evaluate("(url) => fetch(url, {mode: 'no-cors'})", f"{base_url}/last")
        assert [url for url in requested_urls if url.startswith(base_url)] == [f"{base_url}/last"]
        expect(messages.locator("img, image, iframe, style, object, video, audio")).to_have_count(0)
        expect(messages.get_by_role("link", name="inline")).to_have_attribute("href", f"{base_url}/1.png")
        expect(messages.locator("code").first).to_have_text("vec![1]")


def test_announced_deletion_reaches_the_trash_at_once_or_after_dsh_restarts(install_plugin, home, terminal):
    dsh = install_plugin()
    parent = home.add_session()
    child = home.add_session(parent=parent)
    other = home.add_session()
    terminal("sweep")
    settings_path = home.path / "coldstore-plugin" / "settings.json"
    settings = settings_path.read_bytes()
    with dsh.start_web() as web:
        web.post_json("test/announce-deletion", {"sessionIds": [other]})
        wait_until(lambda: home.get_cold_ids() == {parent, child})
        # No process is started that could apply the next deletion before DSH exits.
        edit_json(settings_path, lambda fields: fields.update(python="/gone/python"))
        web.post_json("test/announce-deletion", {"sessionIds": [parent]})
    settings_path.write_bytes(settings)
    with dsh.start_web():
        wait_until(lambda: home.run_json("trash", "list")["total"] == 3)


def test_one_worker_serves_all_requests_and_is_replaced_after_a_crash_an_upgrade_or_idling(
    install_plugin, home, terminal
):
    def list_workers():
        return [
            process for process in process_iter(["cmdline"]) if "pipeline.plugin" in (process.info["cmdline"] or ())
        ]

    def send_list_request():
        assert web.post_json("coldstore/list", {})["data"]["rows"] == []
        return max(list_workers(), key=lambda process: process.pid)

    dsh = install_plugin()
    script = home.path / "coldstore-plugin" / "host.js"
    script.write_text(script.read_text().replace("IDLE_TIMEOUT_MS = 60_000", "IDLE_TIMEOUT_MS = 8000"))
    with dsh.start_web() as web:
        first_worker = send_list_request()
        assert send_list_request() == first_worker
        first_worker.kill()
        wait_until(lambda: not first_worker.is_running())
        second_worker = send_list_request()
        # An upgrade replaces every file of the package.
        settings = json.loads(script.with_name("settings.json").read_text("utf-8"))
        Path(settings["package"], "__init__.py").touch()
        assert send_list_request() != second_worker
        wait_until(lambda: not list_workers())
        send_list_request()


def test_session_of_an_older_dsh_gets_its_title_back(tmp_path):
    home = Home.from_sample("v3-0.1.5rc1", tmp_path)
    home.set_policy(**NO_RETENTION, keepUnread=False)
    home.run_installed("plugin", "install")
    frozen, dsh = home.run_sweep(), DshDriver(home, tmp_path / "project")
    titles = {row["id"]: row["title"] for row in home.run_json("list")["sessions"]}
    session_id = next(frozen_id for frozen_id in sorted(frozen) if titles[frozen_id])
    with dsh.start_web() as web:
        home.run_installed("restore", session_id)
        wait_until(lambda: get_title(web.list_sessions()[session_id]) == titles[session_id])


def test_dsh_starts_on_every_patch_file_with_the_plugin_and_after_its_removal(home, tmp_path, terminal):
    dsh, patch = DshDriver(home, tmp_path / "project"), home.path / "cordis.patch.yml"

    def dump_config():
        with dsh.start_process("--profile", "headless", "--dump-config") as process:
            output = process.communicate()[0]
        assert process.returncode == 0, (patch.read_bytes(), output)
        return output

    for content in PATCH_FILES.values():
        patch.write_bytes(content)
        home.run("plugin", "install")
        assert "coldstore-plugin/index.js" in dump_config()
        home.run("plugin", "remove")
        assert "coldstore-plugin/index.js" not in dump_config()
    patch.write_bytes(PATCH_FILES["the user's rows"])
    terminal("plugin", "install")
    terminal("plugin", "remove")
    assert patch.read_bytes() == PATCH_FILES["the user's rows"]
    with dsh.start_web() as web:
        web.run_chat("Hello", get_title)


@pytest.mark.parametrize("fault", ["coldstore is gone", "a service has changed", "a file is damaged"])
def test_dsh_starts_and_reports_a_broken_plugin(install_plugin, home, fault):
    dsh = install_plugin()
    plugin_directory = home.path / "coldstore-plugin"
    if fault == "coldstore is gone":
        edit_json(plugin_directory / "settings.json", lambda settings: settings.update(python="/gone/python"))
        expected = "coldstore is no longer at /gone/python"
    elif fault == "a service has changed":
        (plugin_directory / "host.js").write_text(
            (plugin_directory / "host.js").read_text().replace("commands.register", "commands.add")
        )
        expected = 'does not suit the plugin\'s "command" part'
    else:
        (plugin_directory / "follow.js").write_text("export class {")
        expected = "Run `coldstore plugin install` again"
    with dsh.start_web() as web:
        web.run_chat("Hello", get_title)
        assert expected in web.read_output()
        if fault != "a file is damaged":
            assert expected in web.post_json("coldstore/status", {})["notices"][0]


def test_page_starts_and_the_user_is_told_when_a_service_of_the_browser_has_changed(install_plugin, home):
    dsh = install_plugin()
    script = home.path / "coldstore-plugin" / "client.js"
    script.write_text(script.read_text().replace("locale.subscribe", "locale.listen"))
    with dsh.start_web(page=True) as web, web.open_tab() as page:
        page.get_by_role("tree").wait_for()
        wait_until(lambda: 'the plugin\'s "browser" part' in web.read_output())


def test_linked_patch_file_loads_the_plugin_and_one_run_can_switch_it_off(home, tmp_path, install_plugin):
    (tmp_path / "dotfile").write_text("[]")
    (home.path / "cordis.patch.yml").symlink_to(tmp_path / "dotfile")
    (disabling_patch := tmp_path / "off.yml").write_text("- {id: cold-sessions, disabled: true}")
    dsh = install_plugin()
    for options in ([], ["--patch", disabling_patch]):
        prompt = dsh.model.add_script("Look", build_tool_step("coldstore_search", query="wombats"))
        with dsh.start_process("--profile", "headless", *options, prompt) as process:
            assert "coldstore:" not in process.communicate()[0]
            assert process.returncode == 0
    assert [text.startswith("Error") for text in dsh.model.tool_results] == [False, True]


def test_plugin_in_a_copied_home_does_not_modify_the_original(install_plugin, home, tmp_path, terminal):
    install_plugin()
    session_id = home.add_session()
    terminal("sweep")
    copy = Home(Path(shutil.copytree(home.path, tmp_path / "copy")))
    with DshDriver(copy, tmp_path / "other").start_web() as web:
        assert web.post_json("coldstore/continue", {"id": session_id, "confirmed": True})["data"]["id"] == session_id
    assert home.get_cold_ids() == {session_id}
    assert copy.get_cold_ids() == set()


def test_mcp_client_searches_and_reads_within_its_project(home, tmp_path, wheel, terminal):
    from mcp import Client, StdioServerParameters

    local_id = home.add_session("订单表为什么要加索引", answer=OLD_ANSWER, cwd=str(tmp_path))
    foreign_id = home.add_session("订单表为什么要加索引", cwd="/elsewhere")
    terminal("sweep")

    async def call_tools():
        server = StdioServerParameters(command=str(wheel), args=["mcp", "--home", str(home.path)], cwd=tmp_path)
        async with Client(server) as client:
            tools = (await client.list_tools()).tools
            assert {tool.name: tool.annotations.read_only_hint for tool in tools} == {"search": True, "read": True}
            calls = [("search", {"query": "我们当时为什么给订单表加了索引？"}), ("read", {"id": local_id, "around": 0})]
            calls += [("read", {"id": foreign_id}), ("restore", {"id": local_id}), ("read", {})]
            return [await client.call_tool(*call) for call in calls]

    search_result, read_result, *refused = asyncio.run(call_tools())
    assert local_id in search_result.content[0].text
    assert foreign_id not in search_result.content[0].text
    assert f"> {OLD_ANSWER}" in read_result.content[0].text
    assert all(result.is_error for result in refused)
    assert home.get_cold_ids() == {local_id, foreign_id}
