"""Values that skip Typer's conversion are checked and converted as Typer would."""

from typing import Annotated

import pytest
import typer

from pipeline.cli.command import define_command
from pipeline.cli.main import _Command


@pytest.mark.parametrize(("arguments", "expected"), [([], None), (["a", "b"], ["a", "b"])])
def test_list_argument_is_a_list_or_none(arguments, expected):
    received = []

    def run_example(context, ids: Annotated[list[str] | None, typer.Argument()] = None):
        received.append(ids)

    app = typer.Typer()
    app.command(cls=_Command)(define_command(run_example))
    app(arguments, standalone_mode=False)
    assert received == [expected]


def test_integer_option_is_converted(home):
    for _ in range(3):
        home.add_session()
    home.run_sweep()
    assert len(home.run_json("list", "--limit", "2")["sessions"]) == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ("list", "--limit", "two"),
        ("show", "x", "--last", "0"),
        ("ui", "--port", "70000"),
        ("show", "x", "--tier", "warm"),
    ],
    ids=" ".join,
)
def test_invalid_value_is_refused(home, arguments):
    assert "Invalid value" in home.run(*arguments, code=2).err


@pytest.mark.parametrize("command", ["show", "star"])
def test_missing_argument_is_refused(home, command):
    assert "Missing argument" in home.run(command, code=2).err
