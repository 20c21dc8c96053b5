"""Edits values in the text of a policy file, and preserves all other text, including comments and layout."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

_COMMENT = re.compile(r"(?<!\S)#.*")
_COMMENTS_ABOVE = re.compile(r"(?:[ \t]*(?:#.*)?\n)*")


class EditedRule(NamedTuple):
    """One rule to write with `set_rules`. If `changed` is false, the text of the rule at `original_index` is reused."""

    # Each value is YAML text.
    values: Mapping[str, str]
    # The index that this rule had in the file, which identifies its comments. None for a new rule.
    original_index: int | None = None
    changed: bool = True


def set_value(text: str, key: str, value: str) -> str:
    """Return `text` with the top-level `key` set to `value`, which is one line of YAML."""
    if entry := _find_entry(text, key):
        start, end = _get_value_span(text, *entry)
        return f"{text[:start]} {value}{text[end:]}" if _is_empty(entry[1]) else _replace_node(text, entry[1], value)
    root = _parse_root(text)
    if root and root.flow_style:
        offset = root.start_mark.index + 1
        return f"{text[:offset]}{key}: {value}, {text[offset:]}"
    line = f"{' ' * root.start_mark.column if root else ''}{key}: {value}"
    # `init` leaves each default as a comment, under its description.
    if default := re.search(rf"^# {key}:(?: .*)?$", text, re.MULTILINE):
        return f"{text[: default.end()]}\n{line}{text[default.end() :]}"
    return f"{_ensure_final_newline(text)}{line}\n"


def remove_key(text: str, key: str) -> str:
    """Return `text` without the lines of the top-level `key`."""
    if not (entry := _find_entry(text, key)):
        return text
    start, end = entry[0].start_mark.index, _get_value_span(text, *entry)[1]
    return text[: _find_line_start(text, start)] + text[_find_line_end(text, end) :]


def set_rules(text: str, rules: Sequence[EditedRule]) -> str:
    """Return `text` with its rules replaced by `rules`. A rule's comments are moved or deleted with the rule."""
    if (root := _parse_root(text)) and root.flow_style:
        return set_value(text, "rules", f"[{', '.join(_format_flow_mapping(rule.values) for rule in rules)}]")
    text = _ensure_final_newline(text if _find_entry(text, "rules") else set_value(text, "rules", "[]"))
    entry = _find_entry(text, "rules")
    assert entry
    key, rules_node = entry
    start, end = _get_value_span(text, key, rules_node)
    indent, old_rule_texts = " " * (key.start_mark.column + 2), []
    if isinstance(rules_node, SequenceNode) and not rules_node.flow_style:
        indent, offset = " " * rules_node.start_mark.column, _find_line_end(text, start)
        heading = text[start:offset]
        for item in rules_node.value:
            old_rule_texts.append(text[offset : (offset := _find_line_end(text, _find_node_end(item)))])
    else:
        comments = _extract_comments(text, start, _find_line_end(text, end), rules_node)
        heading = "\n" + "".join(f"{indent}{comment}\n" for comment in comments)
    rules_text = "".join(
        _rewrite_rule(old_rule_texts[rule.original_index], rule, indent)
        if rule.original_index is not None and rule.original_index < len(old_rule_texts)
        else f"{indent}- {_format_flow_mapping(rule.values)}\n"
        for rule in rules
    )
    return text[:start] + ("" if rules else " []") + heading + rules_text + text[_find_line_end(text, end) :]


def _rewrite_rule(rule_text: str, rule: EditedRule, indent: str) -> str:
    """Return `rule_text`, which is one list item and the comments above it, with the values of `rule`."""
    if not rule.changed:
        return rule_text
    item = YAML().compose(rule_text).value[0]
    entries = {key.value: value for key, value in item.value} if isinstance(item, MappingNode) else {}
    if entries.keys() == rule.values.keys() and not any(map(_is_empty, entries.values())):
        for key, value in reversed(entries.items()):
            if value.value != str(YAML().compose(rule.values[key]).value):
                rule_text = _replace_node(rule_text, value, rule.values[key])
        return rule_text
    leading_comments = next(_COMMENTS_ABOVE.finditer(rule_text))
    *inner_comments, last_comment = _extract_comments(rule_text, leading_comments.end(), len(rule_text), item) or [""]
    hoisted_comments = "".join(f"{indent}{comment}\n" for comment in inner_comments)
    return (
        f"{leading_comments[0]}{hoisted_comments}{indent}- {_format_flow_mapping(rule.values)}  {last_comment}".rstrip()
        + "\n"
    )


def quote_string(text: str) -> str:
    """Return `text` as a double-quoted YAML scalar."""
    return json.dumps(text, ensure_ascii=False)


def _format_flow_mapping(values: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in values.items()) + "}"


def _parse_root(text: str) -> MappingNode | None:
    root = YAML().compose(text)
    return root if isinstance(root, MappingNode) else None


def _find_entry(text: str, key: str) -> tuple[Node, Node] | None:
    entries = root.value if (root := _parse_root(text)) else ()
    return next((entry for entry in entries if str(entry[0].value).lower() == key.lower()), None)


def _is_empty(node: Node) -> bool:
    return bool(node.start_mark.index == node.end_mark.index)


def _get_value_span(text: str, key: Node, value: Node) -> tuple[int, int]:
    """Return the offsets from just after the colon of `key` to the end of `value`."""
    start = text.index(":", key.end_mark.index) + 1
    return start, start if _is_empty(value) else _find_node_end(value)


def _find_node_end(node: Node) -> int:
    """Return the offset after the last value in `node`. A block's `end_mark` includes the comments that follow."""
    if isinstance(node, ScalarNode) or node.flow_style:  # type: ignore[attr-defined]
        return int(node.end_mark.index)
    key, last = node.value[-1] if isinstance(node, MappingNode) else (node.value[-1], node.value[-1])
    return _find_node_end(key if _is_empty(last) else last)


def _replace_node(text: str, node: Node, value: str) -> str:
    return text[: node.start_mark.index] + value + text[_find_node_end(node) :]


def _iterate_scalars(node: Node) -> Iterator[Node]:
    if isinstance(node, ScalarNode):
        yield node
    else:
        for child in chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value:
            yield from _iterate_scalars(child)


def _extract_comments(text: str, start: int, end: int, node: Node) -> list[str]:
    """Return the comments between `start` and `end`, ignoring any `#` inside a scalar of `node`."""
    for scalar in _iterate_scalars(node):
        text = _replace_node(text, scalar, "x" * (scalar.end_mark.index - scalar.start_mark.index))
    return _COMMENT.findall(text, start, end)


def _find_line_start(text: str, offset: int) -> int:
    return text.rfind("\n", 0, offset) + 1


def _find_line_end(text: str, offset: int) -> int:
    return text.find("\n", offset) + 1 or len(text)


def _ensure_final_newline(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"
