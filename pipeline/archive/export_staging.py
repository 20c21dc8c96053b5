"""The directory in which an export writes its unfinished files, and its removal after the export was killed.

The directory is beside the output, so that a rename can publish a file. A file lock shows that its export is running,
and a marker in the home lets later commands find it.
"""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from pipeline.documents import read_cache, write_document
from pipeline.live.context import HomeContext
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names, make_directory, remove_file, remove_tree
from pipeline.util.paths import to_extended_path

_DIRECTORY_NAME = re.compile(r"unfinished-export-[0-9a-f]{16}")
_MARKER_NAME = re.compile(rf"{_DIRECTORY_NAME.pattern}\.json")
# A busy lock raises an OSError, and a file system without locks may raise either.
_LOCK_ERRORS = (OSError, NotImplementedError)


@contextmanager
def create_staging_directory(context: HomeContext, output_directory: Path) -> Iterator[str]:
    """Yield an empty private directory below `output_directory`, and remove it afterwards."""
    remove_abandoned_exports(context)
    # These may be from another home, or from a run that could not write its marker.
    with suppress_and_log(OSError):
        for name in filter(_DIRECTORY_NAME.fullmatch, list_names(output_directory)):
            _remove_if_abandoned(to_extended_path(output_directory / name))
    name = f"unfinished-export-{os.urandom(8).hex()}"
    directory, marker_path = to_extended_path(output_directory / name), context.state_directory / f"{name}.json"
    make_directory(directory)
    try:
        with ExitStack() as stack:
            with suppress_and_log(*_LOCK_ERRORS):
                stack.enter_context(_hold_lock(directory))
            # An export must also work when the home is missing, read-only or full.
            if context.home.path.is_dir():
                with suppress_and_log(OSError, TypeError, UnicodeError):
                    write_document(marker_path, directory)
            make_directory(data_directory := _get_data_directory(directory))
            stack.callback(remove_tree, data_directory)
            yield data_directory
    finally:
        with suppress_and_log(OSError):
            remove_tree(directory, missing_ok=True)
            remove_file(marker_path)


def remove_abandoned_exports(context: HomeContext) -> None:
    """Remove the staging directories of this home's killed exports. A failure leaves them for the next call."""
    with suppress_and_log(OSError):
        for name in filter(_MARKER_NAME.fullmatch, list_names(context.state_directory)):
            marker_path = context.state_directory / name
            directory = read_cache(marker_path, str)
            if directory and os.path.basename(directory) == marker_path.stem:
                _remove_if_abandoned(directory)
                # Without its parent, the directory may be on a disk that is not connected.
                if os.path.isdir(os.path.dirname(directory)) and not os.path.lexists(directory):
                    remove_file(marker_path, missing_ok=True)


def _remove_if_abandoned(directory: str) -> None:
    # The data directory is created under the lock, so an export that is just starting is left alone.
    data_directory = _get_data_directory(directory)
    if os.path.isdir(data_directory) and not os.path.islink(directory):
        with suppress_and_log(*_LOCK_ERRORS):
            with _hold_lock(directory):
                remove_tree(data_directory, missing_ok=True)
            # Windows cannot remove the lock file while it is held.
            remove_tree(directory)


def _get_data_directory(directory: str) -> str:
    return os.path.join(directory, "data")


def _hold_lock(directory: str) -> AbstractContextManager[object]:
    from filelock import FileLock

    return FileLock(os.path.join(directory, "lock"), timeout=0, mode=0o600)
