"""Lists the live sessions of another DSH home for an import. It takes no lock and writes nothing in that home."""

from collections.abc import Iterator
from pathlib import Path

from pipeline.archive.exchange.session_source import SessionSource
from pipeline.archive.store import Store
from pipeline.dsh import names, patches, sqlite_backend
from pipeline.dsh.directory import get_total_size, list_files
from pipeline.dsh.home import DshHome
from pipeline.dsh.log import UnreadableSessionError
from pipeline.live.context import HomeContext
from pipeline.notices import Notice, home_import as notices
from pipeline.policy.layers import GlobalOptions, Settings
from pipeline.policy.model import Policy
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import list_names
from pipeline.util.paths import is_same_path, resolve_path


def is_live_root(path: Path) -> bool:
    """Return whether `path` contains a project directory. The `sessions` directory of a cold root has none."""
    return path.is_dir() and any(map(names.is_project_name, list_names(path)))


def find_live_roots(home: DshHome) -> tuple[list[Path], list[Notice]]:
    """Return the live roots of all profiles of `home`, and notices about the sessions that cannot be read."""
    patched_roots = (
        [] if home.configured_live_root else patches.list_configured_roots(home.path, patches.SESSIONS_COMPONENT)
    )
    roots = {resolve_path(root): root for root in (home.live_root, *patched_roots) if root}.values()
    omissions = [notices.SOURCE_IN_SQLITE(path=root) for root in roots if sqlite_backend.detect_backend(root)]
    if not all(root and root.is_dir() for root in patched_roots):
        omissions.append(notices.SOURCE_ROOT_UNKNOWN(path=home.path))
    return list(filter(is_live_root, roots)), omissions


def list_other_cold_roots(store: Store, home: DshHome) -> list[Notice]:
    """Return a notice for each cold root that `home` has used outside its default one, except that of `store`."""
    context = HomeContext(Settings(GlobalOptions(str(home.path)), Policy(), {}))
    return [
        notices.SOURCE_HAS_COLD_ROOT(path=home.path, root=root)
        for root in sorted(context.read_claimed_roots())
        if not (is_same_path(root, context.default_root) or is_same_path(root, store.root))
    ]


def list_live_sources(home: DshHome, root: Path, *, to_compress: bool) -> Iterator[SessionSource]:
    """Yield each session in the live root `root` of `home`. `to_compress` applies to its uncompressed logs."""
    storage_roots = patches.list_configured_roots(home.path, patches.STORAGE_COMPONENT)
    profile = DshHome(home.path, root, next((path for path in storage_roots if path and path.is_dir()), None))
    for directory in profile.list_sessions():
        size = 0
        # The copy reports why a directory is unreadable.
        with suppress_and_log(OSError, UnreadableSessionError):
            size = get_total_size(list_files(directory.path))
        yield SessionSource(
            name=directory.id,
            size=size,
            source=directory.path,
            document=profile.get_cache_document(directory.id),
            to_compress=to_compress,
            require_stable=True,
        )
