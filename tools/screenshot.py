"""Takes the README's screenshot of the local page on the demo's home. `python -m tools.screenshot FILE`"""

import base64
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

from playwright.sync_api import Browser, Page, sync_playwright

from pipeline.util import clock
from tools import demo
from tools.logs import SessionLog

_QUERY = "index OR 索引"
_OPENED_TITLE = "Order history times out"
_LIST_WIDTH, _READER_WIDTH, _HEIGHT = 900, 720, 792
_ANSWER = """### The cause

Each page scans `order_items`, which has no index on `order_id`.

| | Before | After |
|---|--:|--:|
| Rows read | 2,140,312 | 18 |
| Time | 3.9 s | 6 ms |

```sql
CREATE INDEX CONCURRENTLY ON order_items (order_id);
```"""


def _write_home(home: Path) -> None:
    """Write the demo's sessions, one more that has reasoning and Markdown, and a policy that is not in dry run."""
    demo.write_sample_home(home)
    log = SessionLog(demo.get_chat_id(10), "/home/dev/shop", clock.now_ms() - 33 * clock.DAY_MS)
    log.add_prompt("The order history takes four seconds. Why?").add_title(_OPENED_TITLE)
    log.add_tool_call("bash", {"command": "psql shop -f explain_history.sql"}, "Seq Scan on order_items")
    log.add_answer(_ANSWER, reasoning="The query plan has a sequential scan.")
    log.add_prompt("Do other tables need an index too?").add_answer("Only `refunds`.").write(home)
    (home / "coldstore").mkdir()
    (home / "coldstore" / "policy.yaml").write_text("dryRun: false\n")


def _open_search(browser: Browser, url: str, width: int, color_scheme: Literal["light", "dark"]) -> Page:
    page = browser.new_page(viewport={"width": width, "height": _HEIGHT}, color_scheme=color_scheme, locale="en-US")
    page.goto(f"{url}#sessions?q={_QUERY}")
    page.get_by_role("link", name=_OPENED_TITLE).wait_for()
    return page


def _capture_page(url: str, output_path: Path) -> None:
    """Write the search results and one open hit of the page at `url`, side by side, to `output_path`."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        images = [_open_search(browser, url, _LIST_WIDTH, "light").screenshot()]
        reader = _open_search(browser, url, _READER_WIDTH, "dark")
        reader.get_by_role("link", name=_OPENED_TITLE).click()
        reader.locator("mark.current").wait_for()
        images.append(reader.screenshot())
        tags = "".join(f'<img src="data:image/png;base64,{base64.b64encode(image).decode()}">' for image in images)
        composite = browser.new_page()
        composite.set_content(f'<main style="display: flex; width: max-content; border: 1px solid #ccd">{tags}</main>')
        composite.locator("main").screenshot(path=output_path)


def main(output_path: Path) -> None:
    """Sweep a temporary sample home, and write the screenshot of its page to `output_path`."""
    with tempfile.TemporaryDirectory() as directory:
        _write_home(home := Path(directory))
        command, environment = [sys.executable, "-m", "pipeline"], demo.build_environment(home)
        subprocess.run([*command, "sweep", "--quiet"], env=environment, check=True)
        with subprocess.Popen(
            [*command, "ui", "--no-open"], env=environment, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                assert server.stdout
                _capture_page(server.stdout.readline().strip(), output_path)
            finally:
                server.terminate()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
