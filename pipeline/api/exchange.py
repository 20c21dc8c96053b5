"""Exports sessions as a bundle for another home, and imports sessions from one."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.api.export import list_manifest_errors
from pipeline.api.restore import LOCK_TIMEOUT_SECONDS
from pipeline.archive import attachments
from pipeline.archive.check import warnings
from pipeline.archive.exchange import exporter, importer, path_mapping
from pipeline.archive.exchange.import_source import open_import_source
from pipeline.archive.session_lookup import list_omissions
from pipeline.archive.store import Store
from pipeline.archive.transaction.lock import open_for_write
from pipeline.documents import Document
from pipeline.notices import ApiResult
from pipeline.notices.errors import InvalidInputError
from pipeline.search.index import update


class ImportResult(Document):
    """The outcome of an import, for each session of the source."""

    sessions: list[importer.ImportedSession]
    # No session was refused, and the source's manifest omits none.
    ok: bool


def export_bundle(
    store: Store, names: Sequence[str] | None, tier: str | None, path: Path
) -> ApiResult[exporter.BundleResult]:
    """Write the named sessions, with their families and attachments, to `path`. None for `names` selects all."""
    sessions, omissions = exporter.select_sessions(store, names, tier), list_omissions(store, tier)
    if omissions and not sessions:
        raise InvalidInputError(omissions[0])
    # A stale manifest may also omit the relatives of a named session, which can be in either tier.
    omissions += list_manifest_errors(store, None if names else tier)
    if names:
        result = exporter.write_bundle(store, sessions, path, omissions=[])
        return ApiResult(result.data, result.notices + omissions)
    return exporter.write_bundle(store, sessions, path, omissions)


def import_sessions(store: Store, path: Path, mappings: Sequence[str] = ()) -> ApiResult[ImportResult]:
    """Import from `path`, which is a bundle, a DSH export, a cold root or a home. Each of `mappings` is OLD=NEW."""
    parsed_mappings = path_mapping.parse_mappings(mappings)
    with open_import_source(store, path) as source, open_for_write(store, timeout_seconds=LOCK_TIMEOUT_SECONDS):
        result = importer.import_from_source(store, source, parsed_mappings)
        if any(session.outcome in ("imported", "replaced") for session in result.data):
            attachments.store_attachments(store)  # DSH may have attachments that the source lacks.
            update.try_update_cold_index(store)
        is_complete = not source.notices and all(session.outcome != "refused" for session in result.data)
        return ApiResult(ImportResult(result.data, ok=is_complete), result.notices + warnings.collect_warnings(store))
