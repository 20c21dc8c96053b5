"""Serves the page with the installed command, and drives it through Playwright."""

import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

needs_browser = pytest.mark.posix("Wine has no browser")

_OPEN_VIEW_SCRIPT = """(view) => new Promise((resolve) => {
    window.view.addEventListener("rendered", resolve);
    location.hash = view;
})"""
_READ_LABELS_SCRIPT = """() => [...document.querySelectorAll("[placeholder], [aria-label], option")]
    .map((element) => element.placeholder || element.ariaLabel || element.text).join("\\n")"""


def expect(locator):
    """Return Playwright's assertions for `locator`. The import is deferred for platforms without a browser."""
    from playwright.sync_api import expect

    return expect(locator)


@contextmanager
def serve_page(home, **variables):
    """Run `coldstore ui` with the environment `variables`, and yield its URL and its process."""
    with home.start_process("ui", "--no-open", env=os.environ | variables) as server:
        try:
            yield server.stdout.readline().strip(), server
        finally:
            server.terminate()
        assert server.stderr.read() == ""


class Page:
    """Wraps Playwright's page with actions and assertions for coldstore's views."""

    def __init__(self, page, server):
        self._page, self.server = page, server
        self.main, self.messages, self.dialog = page.locator("main"), page.locator("#messages"), page.locator("dialog")
        self.titles = page.locator("#results > .rows > .family > .row .title")

    def __getattr__(self, name):
        return getattr(self._page, name)

    def open_view(self, view):
        """Navigate to the URL fragment `view`, and wait until it is rendered."""
        self.evaluate(_OPEN_VIEW_SCRIPT, view)

    def get_button(self, name, container=None):
        """Return the locator of the button labelled `name` in `container`, by default the page."""
        return (container or self).get_by_role("button", name=name, exact=True)

    def click_button(self, name, container=None):
        """Click the button labelled `name` in `container`, by default the page."""
        self.get_button(name, container).click()

    def confirm_dialog(self, name):
        """Click the button labelled `name` in the open dialog."""
        self.click_button(name, self.dialog)

    def get_row(self, title):
        """Return the locator of the session row with `title`."""
        return self.locator("li.family > .row").filter(has=self.get_by_text(title, exact=True))

    def expect_text(self, text, container=None):
        """Wait until `container`, by default the main element, contains `text`."""
        expect(container or self.main).to_contain_text(text)

    def expect_notice(self, text):
        """Wait until the footer's notices contain `text`."""
        self.expect_text(text, self.messages)

    def expect_titles(self, *titles):
        """Wait until the list shows exactly `titles`, in order."""
        expect(self.titles).to_have_text(list(titles))

    def get_scroll_top(self):
        """Return the vertical scroll offset in pixels."""
        return self.evaluate("scroller.scrollTop")

    @contextmanager
    def delay_requests(self, path):
        """Delay every request to `path` until the context exits, and yield the list of pending routes."""
        pending_routes, pattern = [], re.compile(rf"/api/{path}(\?|$)")
        self.route(pattern, lambda route: route.continue_() if pending_routes is None else pending_routes.append(route))
        yield pending_routes
        delayed_routes, pending_routes = pending_routes, None
        for route in delayed_routes:
            route.continue_()

    def click_repeatedly(self, target):
        """Double-click `target`, click it once more, and wait for the progress bar."""
        target.scroll_into_view_if_needed()
        box = target.bounding_box()
        center = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self.mouse.dblclick(*center)
        self.mouse.click(*center)
        self.locator("#progress progress").wait_for()

    def assert_no_english(self):
        """Assert that no two English words are adjacent. Names, keys and paths may be in Latin script."""
        text = f"{self.locator('body').inner_text()}\n{self.evaluate(_READ_LABELS_SCRIPT)}"
        assert re.findall(r".*\b[A-Za-z]{2,} [a-z]{2,}\b.*", text) == []


class NotificationListener(ThreadingHTTPServer):
    """Blocks a batch in its notification stage until `refuse` is set, then responds with status 500."""

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _BlockingHandler)
        self.reached, self.refuse = threading.Event(), threading.Event()
        home.set_policy(notifyOnSweep=True, notifyUrls=[f"json://127.0.0.1:{self.server_port}/?rto=120"])
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Ignore connection errors, because the sender may have been killed."""


class _BlockingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.reached.set()
        self.server.refuse.wait(120)
        self.send_error(500)

    def log_message(self, *_):
        pass
