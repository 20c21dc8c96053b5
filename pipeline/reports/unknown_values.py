"""Reports the session origins and message source kinds that this release does not know, for `doctor`."""

from collections.abc import Iterator, Mapping

from pipeline.dsh.log import KNOWN_ORIGINS, Event, LogReader, get_nested
from pipeline.dsh.message_sources import find_unknown_kind
from pipeline.reports.findings import Finding, create_group_finding
from pipeline.util import formatting

# The kind of the finding, and the unknown value.
UnknownValue = tuple[str, str]

_MAX_VALUES_PER_SESSION, _MAX_VALUE_LENGTH = 20, 80
_DETAILS = {
    "unknown-origin": 'The origin "{value}" of {sessions} is unknown, so no parent moves with them.',
    "unknown-source-kind": 'Messages of the unknown kind "{value}" in {sessions} are not searched or counted as use.',
}


def track_unknown_values(log: LogReader) -> set[UnknownValue]:
    """Return a set that the next pass over `log` fills with the unknown values in its header and messages."""
    origin = log.header.origin
    values = set() if origin in KNOWN_ORIGINS else {("unknown-origin", str(origin)[:_MAX_VALUE_LENGTH])}

    def record_source_kind(event: Event) -> None:
        if (kind := find_unknown_kind(get_nested(event, "data", "source"))) and len(values) < _MAX_VALUES_PER_SESSION:
            values.add(("unknown-source-kind", kind[:_MAX_VALUE_LENGTH]))

    log.watch_event_types(("user/message",), record_source_kind)
    return values


def build_unknown_value_findings(session_ids: Mapping[UnknownValue, list[str]]) -> Iterator[Finding]:
    """Yield one finding for each unknown value, with the ids of the sessions that have it."""
    for (kind, value), ids in sorted(session_ids.items()):
        detail = _DETAILS[kind].format(value=value, sessions=formatting.format_count(len(ids), "session"))
        yield create_group_finding(kind, detail, ids)
