"""Variants of a user's `cordis.patch.yml`, keyed by description."""

ROWS = b"# Mine\n- id: hmr\n  disabled: !!js \"process.platform === 'none'\"\n"
WITHOUT_A_LIST = {"empty": b"", "only a BOM": b"\xef\xbb\xbf", "only comments": b"# - id: hmr", "only ---": b"---\n"}
WITH_A_LIST = {
    "the user's rows": ROWS,
    "an empty list": b"# None yet\n[]\n",
    "an empty list, with a comment and no line end": b"[ ]  # none",
    "an empty list over two lines": b"[\n]\n",
    "BOM and CRLF": b"\xef\xbb\xbf" + ROWS.replace(b"\n", b"\r\n"),
    "BOM, an empty list and CRLF": b"\xef\xbb\xbf[]\r\n",
    "a text block without a line end": b"- id: hmr\n  config:\n    root: []\n    note: |\n      ---\n      text",
    "indented": b"  - id: hmr\n    disabled: false\n",
    "document markers": b"%YAML 1.2\n---\n" + ROWS + b"...\n",
    "JSON": b'[{"id": "hmr", "disabled": false}]',
    "a comment in GBK": "# 我的设置\n".encode("gbk") + ROWS,
}
PATCH_FILES = WITH_A_LIST | WITHOUT_A_LIST
