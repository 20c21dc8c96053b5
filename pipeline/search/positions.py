"""Builds the results of one page, with the positions and snippets of each session's best passages."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache

from msgspec.structs import asdict

from pipeline.search import message_kinds, snippets
from pipeline.search.corpus import Corpus
from pipeline.search.listing import Hit, Position, SessionRow
from pipeline.search.matchers import Matcher
from pipeline.search.scoring import Passage, ScoredSession

_MAX_POSITION_COUNT = 3
# A further position must score this fraction of the best, and be this many messages away from the better ones.
_MIN_RELATIVE_SCORE, _MIN_DISTANCE = 0.25, 3
# A result always shows its title and directory, so a message that matches equally well is the better position.
_HEADING_FACTOR = 0.75


def build_hits(
    corpus: Corpus, session_rows: Mapping[int, SessionRow], hits: Collection[int], stars: Collection[str]
) -> dict[int, Hit]:
    """Return a result without positions for each of `session_rows`. Those in `hits` have all terms."""
    results, get_title = {}, cache(corpus.get_title)
    for session, row in session_rows.items():
        results[session] = hit = Hit(**asdict(row))
        hit.is_hit, hit.starred = session in hits, hit.id in stars
        hit.parent_title = hit.parent and get_title(hit.parent)
    return results


def add_positions(
    corpus: Corpus, results: Sequence[tuple[Hit, ScoredSession]], weights: Mapping[Matcher, float]
) -> None:
    """Set the positions of each result, and its own snippet from the first of them."""
    selections = [_select_passages(corpus, scored.passages, weights, is_hit=hit.is_hit) for hit, scored in results]
    log_texts = corpus.read_texts_from_logs(
        passages[0].row
        for (hit, _), passages in zip(results, selections, strict=True)
        if passages and _needs_log(passages[0], is_hit=hit.is_hit)
    )
    for (hit, scored), passages in zip(results, selections, strict=True):
        for passage in passages:
            kind = corpus.kinds[passage.row]
            snippet, highlights = snippets.build_snippet(
                log_texts.get(passage.row, passage.text), {matcher: weights[matcher] for matcher in passage.own}
            )
            is_withdrawn = kind not in message_kinds.HEADING_KINDS and passage.position in scored.outcome.withdrawn
            role = message_kinds.ROLE_BY_KIND[kind]
            hit.positions.append(Position(passage.position, role, snippet, highlights, is_withdrawn))
        if hit.positions:
            best = hit.positions[0]
            hit.message, hit.role, hit.withdrawn = best.message, best.role, best.withdrawn
            hit.snippet, hit.highlights = best.snippet, best.highlights


def _select_passages(
    corpus: Corpus, passages: list[Passage], weights: Mapping[Matcher, float], *, is_hit: bool
) -> list[Passage]:
    """Return the best distinct `passages`. One without stored text is selected only as the first, and for a hit."""

    def get_score(passage: Passage) -> float:
        """Return the passage's score, raised by the matchers that its snippet can show."""
        is_heading = corpus.kinds[passage.row] in message_kinds.HEADING_KINDS
        own_weight = sum(map(weights.__getitem__, passage.own))
        return passage.score * (own_weight or 1e-3) * (_HEADING_FACTOR if is_heading else 1)

    passages = sorted(passages, key=get_score, reverse=True)
    if not is_hit and any(passage.text for passage in passages):
        passages = [passage for passage in passages if passage.text]
    selected = passages[:1]
    for passage in passages[1:]:
        is_distinct = all(abs(passage.position - other.position) >= _MIN_DISTANCE for other in selected)
        if passage.text and is_distinct and get_score(passage) >= _MIN_RELATIVE_SCORE * get_score(selected[0]):
            selected.append(passage)
    return selected[:_MAX_POSITION_COUNT]


def _needs_log(passage: Passage, *, is_hit: bool) -> bool:
    """Return whether the stored text of `passage` is missing, or is a prefix without any of a hit's matches."""
    if not passage.text:
        return True
    is_truncated = is_hit and passage.text.endswith("…") and bool(passage.own)
    return is_truncated and not snippets.find_match_spans(passage.text, list(passage.own))
