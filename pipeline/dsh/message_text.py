"""Removes the framing that DSH adds to a message for the model, and tool output that a program printed again."""

import re
from collections import defaultdict
from typing import Any

from pipeline.dsh.log import get_nested, parse_json
from pipeline.util.diagnostics import suppress_and_log

_AGENT_PREFIX = re.compile(r"\AAgent [^\n]{1,200} sent a message: \n")
_DELIVERY_GUIDANCE = "\nYour final answer is delivered automatically if your parent is still online."
_REMINDER_FIELD = re.compile(r"^(?:reminder_prompt_json|reminders_json): (.*)", re.MULTILINE)
_ERROR_PREFIX = "Error: "
# Output below this length is removed only as whole lines, since it can occur inside other text by coincidence.
_MIN_INLINE_LENGTH = 24
# These bound the time and memory of one step. Output beyond them is shown twice rather than lost.
_MAX_OUTPUT_COUNT, _MAX_TOTAL_LENGTH = 200, 1 << 22


def strip_agent_framing(text: str) -> str:
    """Return the `text` of a message between agents without DSH's sender line and its delivery instructions."""
    body = _AGENT_PREFIX.sub("", text, count=1)
    task, guidance, remainder = body.rpartition(_DELIVERY_GUIDANCE)
    return task if guidance and "\n" not in remainder else body


def extract_reminder_prompts(text: str) -> str:
    """Return the prompts in the `text` of a reminder or a reminder batch, or `text` itself if it has another layout."""
    payload = _parse_or_none(field[1]) if (field := _REMINDER_FIELD.search(text)) else None
    prompts = [get_nested(reminder, "reminder_prompt") for reminder in payload] if type(payload) is list else [payload]
    return "\n".join([prompt for prompt in prompts if type(prompt) is str]) or text


def extract_answers(text: str) -> str | None:
    """Return the options and free text in the JSON `text` of a reply to `ask_user_question`, one on each line.

    The result is None if `text` has no `answers` list, as when the question timed out.
    """
    answers = get_nested(_parse_or_none(text), "answers")
    if type(answers) is not list:
        return None
    values = []
    for answer in answers:
        selected = get_nested(answer, "selected")
        values += [*(selected if type(selected) is list else [selected]), get_nested(answer, "custom")]
    return "\n".join([value for value in values if type(value) is str and value])


class NestedOutputs:
    """The output of the nested calls of each running `run_code` program, keyed by the program's call id."""

    def __init__(self) -> None:
        self._outputs: defaultdict[str | None, list[str]] = defaultdict(list)
        self._count = self._total_length = 0

    def add(self, call_id: str | None, text: str, *, failed: bool) -> None:
        """Record the `text` that a nested call of the program `call_id` returned."""
        if self._count < _MAX_OUTPUT_COUNT and self._total_length + len(text) <= _MAX_TOTAL_LENGTH:
            # A failed call raises its message in the program, without the prefix.
            self._outputs[call_id].append((text.removeprefix(_ERROR_PREFIX) if failed else text).strip("\r\n"))
            self._count += 1
            self._total_length += len(self._outputs[call_id][-1])

    def remove_repeats(self, call_id: str | None, text: str) -> str:
        """Return the result `text` of the program `call_id` without the nested outputs that it contains verbatim."""
        outputs = self._outputs.pop(call_id, None)
        if not outputs:
            return text
        self._count -= len(outputs)
        self._total_length -= sum(map(len, outputs))
        remainder = padded = f"\n{text}\n"
        # Longest first, since one output can contain another.
        for output in sorted(filter(None, outputs), key=len, reverse=True):
            if (lines := f"\n{output}\n") in remainder:
                remainder = remainder.replace(lines, "\n", 1)
            elif len(output) >= _MIN_INLINE_LENGTH:
                remainder = remainder.replace(output, "[…]", 1)
        return text if remainder == padded else remainder.strip("\r\n")


def _parse_or_none(text: str) -> Any:
    """Return `text` parsed as JSON, or None if it is invalid."""
    with suppress_and_log(ValueError, RecursionError):
        return parse_json(text)
    return None
