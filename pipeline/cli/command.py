"""Provides what every command shares: the global options, debug logging, the progress bar and the exit code."""

import inspect
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from pipeline import __version__
from pipeline.archive import ownership
from pipeline.archive.store import Store
from pipeline.cli import output
from pipeline.notices import Notice
from pipeline.notices.errors import ColdstoreError, InvalidInputError
from pipeline.policy.layers import GlobalOptions, to_absolute_path
from pipeline.util import progress
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import is_within, list_names
from pipeline.util.formatting import to_single_line

logger = logging.getLogger(__name__)

_PROGRESS_DELAY_SECONDS = 0.4
# Other libraries' loggers stay off, because they may print URLs that contain secrets.
_DEBUG_LOGGER_NAMES = ("pipeline", "stages")


@dataclass(frozen=True)
class CommandContext:
    """The global options of one command line, with the operations that depend on them."""

    home: str | None
    cold: str | None
    policy: str | None
    json: bool
    debug: bool

    def get_options(self, **flags: Any) -> GlobalOptions:
        """Return the global options. `flags` override policy keys, except those whose value is None."""
        return GlobalOptions(self.home, self.cold, self.policy, flags)

    def open_store(self, **flags: Any) -> Store:
        """Open the home's store. `flags` override policy keys, except those whose value is None."""
        return ownership.open_store(self.get_options(**flags))

    def open_store_for_read(self) -> Store:
        """Open the store for a read-only command, which may be given the cold root of another home."""
        return ownership.open_store_for_read(self.get_options())

    def print_result(self, document: object, lines: Iterable[str], notices: Sequence[Notice] = ()) -> None:
        """Print `document` with --json and `lines` without it, then print `notices` to stderr.

        `lines` should be a generator, because --json never reads it.
        """
        if self.json:
            if notices:
                notice_documents = [msgspec.to_builtins(notice) | {"text": str(notice)} for notice in notices]
                document = msgspec.to_builtins(document) | {"notices": notice_documents}
            output.write_json([msgspec.json.format(msgspec.json.encode(document)).decode(), "\n"])
        else:
            output.print_lines(lines)
        output.print_warnings(*map(str, notices))


def _declare_option(
    name: str, value_type: Any, default: Any, help: str, metavar: str | None = None
) -> inspect.Parameter:
    annotation = Annotated[value_type, typer.Option(f"--{name}", help=help, metavar=metavar)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


_GLOBAL_OPTIONS = (
    _declare_option("home", str | None, None, "The DSH home. Default: $DSH_HOME, then ~/.dsh.", "DIR"),
    _declare_option("cold", str | None, None, "The cold root.", "DIR"),
    _declare_option("policy", str | None, None, "The policy file.", "FILE"),
    _declare_option("json", bool, False, "Print JSON."),
    _declare_option("debug", bool, False, "Log each step and each suppressed error to stderr."),
)


def define_command(handler: Callable[..., bool | None]) -> Callable[..., None]:
    """Turn `handler` into a Typer command that also takes the global options.

    `handler` receives them as a CommandContext in its first parameter, and returns True to exit with code 1.
    """

    def invoke_handler(**options: Any) -> None:
        context = CommandContext(*(options.pop(option.name) for option in _GLOBAL_OPTIONS))
        try:
            with _log_to_stderr() if context.debug else _show_progress():
                logger.debug("coldstore %s calls %s", __version__, handler.__name__)
                has_failed = handler(context, **options)
        except KeyboardInterrupt as interrupt:
            output.print_warnings("Stopped. Nothing is lost; `coldstore resume` finishes an interrupted sweep.")
            raise typer.Exit(128 + (interrupt.args[0] if interrupt.args else signal.SIGINT)) from None
        raise typer.Exit(1 if has_failed else 0)

    parameters = [*list(inspect.signature(handler).parameters.values())[1:], *_GLOBAL_OPTIONS]
    invoke_handler.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke_handler.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    invoke_handler.__name__, invoke_handler.__doc__ = handler.__name__, handler.__doc__
    return invoke_handler


def create_group() -> typer.Typer:
    """Create a group of subcommands that prints its help if none is given."""
    return typer.Typer(rich_markup_mode=None, no_args_is_help=True)


def ask_confirmation(question: str) -> None:
    """Ask `question` on the terminal, and raise if there is no terminal or the user declines."""
    if not output.is_terminal(sys.stdin):
        raise InvalidInputError(
            f"{question} There is no terminal to ask on, so nothing was done. Add --yes to go ahead."
        )
    try:
        is_confirmed = typer.confirm(question, err=True)
    except typer.Abort:
        raise KeyboardInterrupt from None
    if not is_confirmed:
        raise ColdstoreError("Nothing was done.")


def resolve_output_file(store: Store, name: str) -> Path:
    """Return the absolute path for --out `name`. Raise if writing there could damage a session or a record."""
    path = to_absolute_path(name)
    for root in (store.home.live_root, store.home.storage_root, store.root):
        if is_within(path, root):
            raise InvalidInputError(f"--out {path} is inside {root}, where it could do damage. Choose another place.")
    if is_within(path, store.settings.options.policy_path):
        raise InvalidInputError(f"--out {path} is the policy. Choose another file.")
    if path.exists() and not path.is_file():
        raise InvalidInputError(f"--out {path} is not a regular file.")
    return path


def resolve_output_files(store: Store, directory_name: str, names: list[str]) -> list[Path]:
    """Return the paths of `names` in one directory, validated as by `resolve_output_file`.

    Only the first name and those that already exist are validated, because all new names are equally safe.
    """
    directory = to_absolute_path(directory_name)
    existing_names = {*map(str.lower, list_names(directory)), store.settings.options.policy_path.name.lower()}
    for name in (*names[:1], *(name for name in names if name.lower() in existing_names)):
        resolve_output_file(store, f"{directory_name}/{name}")
    return [directory / name for name in names]


def complete_ids(tier: str | None) -> Callable[[typer.Context, str], list[str]]:
    """Return a shell completion callback for the session ids of `tier`, or of both tiers."""

    def list_completions(ctx: typer.Context, incomplete: str) -> list[str]:
        from pipeline.archive.session_lookup import list_all_sessions

        with suppress_and_log(ColdstoreError, OSError):
            store = ownership.open_store(
                GlobalOptions(ctx.params.get("home"), ctx.params.get("cold"), ctx.params.get("policy"))
            )
            ids = (session.id for session in list_all_sessions(store, tier) if session.id.startswith(incomplete))
            # The shell would interpret any other character.
            return sorted(session_id for session_id in ids if session_id.replace("-", "").replace("_", "").isalnum())
        return []

    return list_completions


class _SingleLineFormatter(logging.Formatter):
    """Removes control characters from log records, because an id or a path can contain them."""

    def format(self, record: logging.LogRecord) -> str:
        """Return `record` as one line."""
        return to_single_line(super().format(record))


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    """Write coldstore's debug records to stderr until the context exits."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SingleLineFormatter("%(asctime)s %(name)s: %(message)s"))
    package_loggers = [logging.getLogger(name) for name in _DEBUG_LOGGER_NAMES]
    for package_logger in package_loggers:
        package_logger.addHandler(handler)
        package_logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        for package_logger in package_loggers:
            package_logger.removeHandler(handler)
            package_logger.setLevel(logging.NOTSET)


@contextmanager
def _show_progress() -> Iterator[None]:
    if not output.is_terminal(sys.stderr) or os.environ.get("TERM") == "dumb":
        yield
        return
    bar = _ProgressBar()
    token = progress.reporter.set(bar.report_progress)
    try:
        yield
    finally:
        progress.reporter.reset(token)
        bar.close()


class _ProgressBar:
    """A progress bar that appears only after a delay, so that short commands never import rich."""

    def __init__(self) -> None:
        self._next_draw_time = time.monotonic() + _PROGRESS_DELAY_SECONDS
        self._display: Any = None

    def report_progress(self, label: str, completed: int, total: int) -> None:
        """Redraw the bar at most ten times a second, and remove it once `completed` reaches `total`."""
        if completed >= total:
            self.close()
        elif time.monotonic() >= self._next_draw_time:
            self._next_draw_time = time.monotonic() + 0.1
            if self._display is None:
                from rich.console import Console
                from rich.progress import MofNCompleteColumn, Progress

                # No refresh thread: a process with threads cannot fork its workers.
                columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
                self._display = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
                self._display.add_task(label)
                self._display.start()
            self._display.update(
                self._display.task_ids[0], description=label, completed=completed, total=total, refresh=True
            )

    def close(self) -> None:
        """Remove the bar from the terminal, if it is displayed."""
        if self._display is not None:
            self._display.stop()
            self._display = None
