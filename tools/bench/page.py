"""Measures the page's requests to a running server."""

import http.client
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from pipeline.util import clock
from tools.bench import Target
from tools.bench.commands import COLDSTORE, measure_seconds, run_coldstore
from tools.homes import RARE_WORD
from tools.logs import SessionLog
from tools.prose import COMMON_CHINESE_WORD, COMMON_WORD

# The median discounts the first request, which loads the manifest.
_measure_median_seconds = partial(measure_seconds, repeats=7)
_REQUESTS: dict[str, tuple[str, dict[str, object]]] = {
    "list": ("search", {}),
    "list by size, last page": ("search", {"sort": "size", "offset": 49_975}),
    "projects": ("projects", {}),
    "rare word": ("search", {"q": RARE_WORD}),
    "common word": ("search", {"q": COMMON_WORD}),
    "common Chinese word": ("search", {"q": COMMON_CHINESE_WORD}),
}


def measure_targets(home: Path, shape: str, seed: int) -> Iterator[Target]:
    """Yield the request targets for the huge shape, and the transcript targets for the tiny shape."""
    if shape == "huge":
        startup_seconds = _measure_median_seconds(run_coldstore, home, "--version")
        with _start_server(home) as fetch_api:
            for label, (path, parameters) in _REQUESTS.items():
                yield Target(
                    f"Page, {label}, huge",
                    _measure_median_seconds(fetch_api, path, parameters) / startup_seconds,
                    1,
                    "× `--version`",
                )
    if shape == "tiny":
        yield from _measure_opening_a_hit()


def _measure_opening_a_hit() -> Iterator[Target]:
    with tempfile.TemporaryDirectory(prefix="coldstore-bench-") as scratch:
        short_query, long_query = (_write_session(Path(scratch), message_count) for message_count in (500, 5000))
        with _start_server(Path(scratch)) as fetch_api:
            short_body, long_body = (fetch_api("session", query) for query in (short_query, long_query))
            open_seconds = _measure_median_seconds(fetch_api, "session", long_query)
        show_seconds = _measure_median_seconds(run_coldstore, Path(scratch), "show", long_query["id"])
    yield Target("Page, hit in 5,000 messages, bytes sent", len(long_body) / len(short_body), 1.2, "× a hit in 500")
    yield Target("Page, hit in 5,000 messages", open_seconds / show_seconds, 1, "× `show`")


def _write_session(home: Path, message_count: int) -> dict[str, object]:
    """Write a session with one search hit, and return the query parameters that open that hit."""
    log = SessionLog(f"session-{message_count}", "/home/dev/long", clock.now_ms()).add_prompt("Go")
    step_count = message_count // 4
    for step in range(step_count):
        answer = f"## Step {step}\n\n" + "A **long** answer. " * 15
        if step == step_count - 50:
            answer += RARE_WORD
        log.add_answer(answer, reasoning="Let me think. " * 30).add_tool_call(
            "bash", {"command": "make"}, "A line.\n" * 200
        )
    log.write(home)
    return {"id": log.id, "q": RARE_WORD, "at": message_count - 198, "before": 15, "after": 120}


@contextmanager
def _start_server(home: Path) -> Iterator[Callable[[str, dict[str, object]], bytes]]:
    with subprocess.Popen([COLDSTORE, "ui", "--no-open", "--home", home], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = urlsplit(server.stdout.readline().strip())
            connection = http.client.HTTPConnection(url.netloc)
            connection.request("GET", f"/?{url.query}")
            login_response = connection.getresponse()
            login_response.read()
            cookie = {"Cookie": login_response.headers["Set-Cookie"].split(";")[0]}

            def fetch_api(path: str, parameters: dict[str, object]) -> bytes:
                connection.request("GET", f"/api/{path}?{urlencode(parameters)}", headers=cookie)
                response = connection.getresponse()
                body = response.read()
                if response.status != 200:
                    raise SystemExit(f"{path} answered {response.status}: {body!r}")
                return body

            yield fetch_api
        finally:
            server.terminate()
