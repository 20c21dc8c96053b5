"""The entry point. It imports only the module of the requested command, which keeps start-up short."""

import gc
import os
import re
import signal
import sys
from importlib import import_module
from itertools import takewhile
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from pipeline import __version__
from pipeline.cli.conversion import PlainValueMixin
from pipeline.cli.verbs import VERBS, VERBS_BY_TASK
from pipeline.notices.errors import ColdstoreError, InvalidInputError, describe_error

_HELP = """Move idle DeepSeek Harness sessions to a cold tier, where they stay searchable and come back byte for byte.

Start with `coldstore sweep`. It moves nothing until the policy says `dryRun: false`."""
_COMPLETION_VARIABLE = "_COLDSTORE_COMPLETE"
_TOP_LEVEL_OPTIONS = ("--help", "--version", "--install-completion", "--show-completion")


class _TaskGroup(PlainValueMixin, TyperGroup):
    """The top-level command, whose help lists the commands by task."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Write one section for each task, with the summaries of all sections aligned."""
        formatter.write("\nCommands:\n")
        name_width = max(map(len, VERBS))
        for task, verbs in VERBS_BY_TASK.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(name_width), verb.summary) for name, verb in verbs.items()])


class _Command(PlainValueMixin, TyperCommand):
    """A command without subcommands."""


class _SearchCommand(_Command):
    """The `search` command, where -word excludes a word and --word is still an option."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Reject an unknown --option, and pass every -word on as a search term."""
        option_names = {name for option in self.get_params(ctx) for name in (*option.opts, *option.secondary_opts)}
        for argument in takewhile("--".__ne__, args):
            name = argument.partition("=")[0]
            if re.fullmatch(r"--\w[\w-]*", name) and name not in option_names:
                ctx.fail(f"No such option: {name}. To search for it, put -- before it.")
        ctx.ignore_unknown_options = True
        return super().parse_args(ctx, args)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"coldstore {__version__}")
        raise typer.Exit


def _declare_top_level_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def build_app(loaded_verbs: list[str], stub_verbs: list[str]) -> typer.Typer:
    """Build the application with the handlers of `loaded_verbs`.

    The `stub_verbs` are registered by name only, so that a mistyped command gets a suggestion.
    """
    app = typer.Typer(
        cls=_TaskGroup,
        help=_HELP,
        callback=_declare_top_level_options,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help"], "max_content_width": 110},
    )
    for name in loaded_verbs:
        verb = VERBS[name]
        handler = getattr(import_module(f"pipeline.cli.{verb.module}"), verb.handler)
        if isinstance(handler, typer.Typer):
            app.add_typer(handler, name=name, help=verb.summary)
        else:
            app.command(name, short_help=verb.summary, cls=_SearchCommand if name == "search" else _Command)(handler)
    for name in stub_verbs:
        app.command(name)(lambda: None)
    return app


def _normalize_arguments(arguments: list[str]) -> list[str]:
    """Return `arguments` with -h expanded, and with `list` added if they name no command.

    Raise InvalidInputError if an option precedes the command.
    """
    # If -h were a declared option, it would also match a search's excluded word, such as -http.
    parsed = ["--help" if argument == "-h" else argument for argument in takewhile("--".__ne__, arguments)]
    arguments = parsed + arguments[len(parsed) :]
    if arguments and (arguments[0] in _TOP_LEVEL_OPTIONS or not arguments[0].startswith("-")):
        return arguments
    if name := next((argument for argument in arguments if argument in VERBS), None):
        raise InvalidInputError(f"Options go after the command. Start the line with `coldstore {name}`.")
    return ["list", *arguments]


def _select_app(first_argument: str) -> typer.Typer:
    """Build the smallest application that can handle a command line that starts with `first_argument`."""
    if _COMPLETION_VARIABLE in os.environ:
        return build_app(list(VERBS), [])
    if first_argument in VERBS:
        return build_app([first_argument], [])
    return build_app([], [] if first_argument in ("--version", "--help") else list(VERBS))


def run_command_line(arguments: list[str]) -> int:
    """Run one command line and return its exit code."""
    try:
        arguments = _normalize_arguments(arguments)
        _select_app(arguments[0])(arguments, prog_name="coldstore")
    except SystemExit as exit_request:
        return exit_request.code if isinstance(exit_request.code, int) else 0
    except (ColdstoreError, OSError) as error:
        from pipeline.util.formatting import strip_control_characters

        for message in (describe_error(error), *getattr(error, "__notes__", ())):
            print(strip_control_characters(message), file=sys.stderr)
        return error.exit_code if isinstance(error, ColdstoreError) else 1
    return 0


def _raise_interrupt(signal_number: int, _: object) -> NoReturn:
    raise KeyboardInterrupt(signal_number)


def main() -> NoReturn:
    """Configure the process, run the command line in `sys.argv`, and exit with its code."""
    # Looking for pydantic's plugins reads every installed package's metadata.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # The many small records hold no reference cycles, and collecting costs more than allocating them.
    gc.set_threshold(200_000, 50, 50)
    signal.signal(signal.SIGTERM, _raise_interrupt)
    for stream in (sys.stdout, sys.stderr):
        # Cron sets no locale, and pythonw has no streams.
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="replace")
    exit_code = run_command_line(sys.argv[1:])
    gc.freeze()
    sys.exit(exit_code)
