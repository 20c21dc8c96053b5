"""Collapses forks and subagents whose best passage is a copy of another session's."""

from collections.abc import Collection, Hashable

from pipeline.search import message_kinds
from pipeline.search.corpus import Corpus
from pipeline.search.scoring import ScoredSession

# Unrelated sessions do not share this many bytes by coincidence. Subagents are prompted from templates.
_MIN_COPY_LENGTH, _MIN_SUBAGENT_COPY_LENGTH = 200, 40


def collapse_duplicates(corpus: Corpus, sessions: Collection[ScoredSession], hits: Collection[int]) -> list[list[int]]:
    """Group the numbers of `sessions` by their best passage, in the order of each group's first member in `sessions`.

    A group starts with its oldest hit or, without one, its oldest session, which is the source of any forks.
    """
    rows = corpus.get_session_rows(session.number for session in sessions)
    keys = {
        session.number: _get_passage_key(corpus, session, is_subagent=bool(rows[session.number].parent))
        for session in sessions
    }
    # Equal sessions of one short exchange are no evidence of a fork, unless one of them continues.
    copied_keys = {
        key for number, key in keys.items() if isinstance(key, str) or len(corpus.get_message_rows(number)) > 2
    }
    groups: dict[Hashable, list[int]] = {}
    for number, key in keys.items():
        groups.setdefault(key if key in copied_keys else number, []).append(number)
    return [
        sorted(group, key=lambda number: (number not in hits, corpus.created_at[number])) for group in groups.values()
    ]


def _get_passage_key(corpus: Corpus, session: ScoredSession, *, is_subagent: bool) -> Hashable:
    """Return a value that is equal for sessions whose best passages have one origin: its text if that is long."""
    best = session.passages[0] if session.passages else None
    if best is None or not best.own or corpus.kinds[best.row] in message_kinds.HEADING_KINDS:
        return session.number
    min_length = _MIN_SUBAGENT_COPY_LENGTH if is_subagent else _MIN_COPY_LENGTH
    if len(best.text.encode()) >= min_length and not best.text.endswith("…"):
        return best.text
    # A fork need not name its source, but it has the same messages up to the passage.
    history = slice(corpus.get_message_rows(session.number).start, best.row + 1)
    return best.text, session.opening_texts, bytes(corpus.kinds[history]), bytes(corpus.length_classes[history])
