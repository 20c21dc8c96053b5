"""Tests the server's access control and the cancellation of aborted requests."""

import http.client
import itertools
import json
import os
import sys
import threading
from urllib.parse import urlsplit

import psutil
import pytest

from pipeline.policy.layers import GlobalOptions
from pipeline.util.progress import track_progress
from pipeline.web import routes
from pipeline.web.server import Server
from tests.support.browser import expect, needs_browser, serve_page


def send_request(url, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    response = connection.getresponse()
    return response, response.read()


def test_request_without_the_token_or_from_another_origin_is_rejected(home):
    session = home.add_session(title="private")
    home.run_sweep()
    restore = json.dumps({"ids": [session]})
    with serve_page(home) as (url, server):
        if sys.platform != "win32":
            sockets = psutil.Process(server.pid).net_connections()
            assert [socket.laddr.ip for socket in sockets if socket.status == "LISTEN"] == ["127.0.0.1"]
        login_path = f"/?{urlsplit(url).query}"
        cookie = send_request(url, login_path)[0].headers["Set-Cookie"]
        assert "HttpOnly" in cookie
        assert "SameSite=Strict" in cookie
        cookie = cookie.split(";")[0]
        response, body = send_request(url, "/api/search", Cookie=cookie)
        assert b"private" in body
        assert "unsafe" not in response.headers["Content-Security-Policy"]
        rejected = [
            *(
                send_request(url, path)
                for path in ("/", "/static/app.js", "/api/search", "/?token=wrong", "/?token=%E5%AD%97")
            ),
            send_request(url, "/api/search", Cookie=cookie + "x"),
            send_request(url, login_path, Host="elsewhere.example"),
            send_request(url, "/api/search", Cookie=cookie, Host="elsewhere.example"),
            send_request(url, "/api/search", Cookie=cookie, Sec_Fetch_Site="same-site"),
            *(
                send_request(url, "/api/restore", "POST", restore, Cookie=cookie, Origin=origin)
                for origin in ("http://127.0.0.1:1", "null")
            ),
        ]
        assert {(response.status, body, response.headers["Set-Cookie"]) for response, body in rejected} == {
            (403, rejected[0][1], None)
        }
        assert send_request(url, "/api/restore", "GET", restore, Cookie=cookie)[0].status == 405
        assert send_request(url, "/api/restore", "POST", "{", Cookie=cookie)[0].status == 400
        assert (
            send_request(url, "/api/settings", "POST", '{"changes": {"coldRoot": "/x"}}', Cookie=cookie)[0].status
            == 400
        )
    assert home.get_cold_ids() == {session}


@pytest.mark.posix("the browser is a shell script")
def test_url_that_the_browser_is_started_with_works_once(home, tmp_path):
    browser = tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o700)
    os.mkfifo(tmp_path / "opened")
    with home.start_process("ui", env=os.environ | {"BROWSER": str(browser)}) as server:
        url = (tmp_path / "opened").read_text().strip()
        statuses = [send_request(url, f"/?{urlsplit(url).query}")[0].status for _ in range(2)]
        server.terminate()
    assert statuses == [200, 403]


@needs_browser
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_link_from_another_local_page_opens_the_view_that_it_names(home, chromium, host):
    with serve_page(home) as (url, _), chromium.new_context(locale="en-GB") as context:
        page, other_origin, link = context.new_page(), f"http://{host}:3080/", f'<a href="{url}#trash">Go</a>'
        page.route(other_origin, lambda route: route.fulfill(body=link, content_type="text/html"))
        page.goto(other_origin)
        page.get_by_role("link").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Trash")
        page.reload()
        expect(page.get_by_role("heading", level=1)).to_have_text("Trash")
        assert "token" not in page.url


def test_search_stops_when_the_browser_disconnects(home, monkeypatch):
    started, stopped = threading.Event(), threading.Event()

    def search_forever(*_, **__):
        try:
            for _ in track_progress(itertools.count(), "Searching logs", sys.maxsize):
                started.set()
                stopped.wait(0.01)
        finally:
            stopped.set()

    monkeypatch.setattr(routes, "browse_sessions", search_forever)
    server = Server(GlobalOptions(str(home.path)), 0)
    threading.Thread(target=server.run, daemon=True).start()
    cookie = send_request(server.url, f"/?{urlsplit(server.url).query}")[0].headers["Set-Cookie"].split(";")[0]
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc)
    connection.request("GET", "/api/search?q=x&deep=1", headers={"Cookie": cookie})
    assert started.wait(60)
    assert not stopped.is_set()
    connection.close()
    assert stopped.wait(60)
