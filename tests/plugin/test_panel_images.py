"""The panel gets escaped HTML for each answer whose images DSH's Markdown component would fetch."""

import pytest

from tests.support.plugin_requests import send_request


def read_answer(home, text):
    """Return the panel's message for an answer with `text`."""
    return send_request(home, type="read", id=home.add_session(answer=text))["data"]["messages"][-1]


@pytest.mark.parametrize(
    "text",
    [
        "![chart](http://127.0.0.1/a.png)",
        "![chart][1]\n\n[1]: http://127.0.0.1/a.png",
        "[chart]:\n  http://127.0.0.1/a.png\n\n![chart]",
    ],
)
def test_image_becomes_a_link(home, text):
    link = '<a href="http://127.0.0.1/a.png" target="_blank" rel="noreferrer">chart</a>'
    assert read_answer(home, text)["html"] == f"<p>{link}</p>\n"


def test_raw_html_beside_an_image_is_escaped(home):
    assert "<img" not in read_answer(home, '![a](b) <img src="x" onerror="alert(1)">')["html"]


def test_answer_without_an_image_is_left_to_dsh(home):
    assert "html" not in read_answer(home, "```rust\nlet numbers = vec![1, 2];\n```")
