"""Converts the plain values of a command line, since Typer imports pydantic to convert any value, even None.

That import would be a third of a search's run time. Values that are missing, invalid or of another type are left to
Typer, so its checks and messages are unchanged.
"""

import inspect
from functools import partial
from typing import Any, get_args


class PlainValueMixin:
    """A mixin for a Typer command or group that converts defaults, strings and small integers itself."""

    get_params: Any
    callback: Any

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args` into `ctx`, and return the arguments that remain."""
        annotations = {name: value.annotation for name, value in inspect.signature(self.callback).parameters.items()}
        for parameter in self.get_params(ctx):
            parameter.process_value = partial(_convert_value, parameter, annotations.get(parameter.name))
        remaining_args: list[str] = super().parse_args(ctx, args)  # type: ignore[misc]
        return remaining_args


def _convert_value(parameter: Any, annotation: Any, ctx: Any, value: Any) -> Any:
    value_type, declaration = get_args(annotation) or (None, None)
    if value_type in (list[str], list[str] | None):
        if isinstance(value, list | tuple | None) and (value or not parameter.required):
            return list(value) if value else None
    elif not parameter.required and value in (None, parameter.default):
        return value
    if value_type in (str, str | None) and isinstance(value, str):
        return value
    if value_type in (int, int | None) and _is_integer_in_range(value, declaration):
        return int(value)
    return type(parameter).process_value(parameter, ctx, value)


def _is_integer_in_range(value: Any, declaration: Any) -> bool:
    is_small_integer = isinstance(value, str) and value.isdecimal() and len(value) < 10
    return is_small_integer and declaration.max is None and int(value) >= (declaration.min or 0)
