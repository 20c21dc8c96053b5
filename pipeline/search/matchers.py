"""Converts a query into matchers: its terms as typed, or the expanded terms that find related sessions."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise

import msgspec

from pipeline.notices import search as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.search import tokenizer
from pipeline.search.chinese_scripts import list_spellings
from pipeline.search.query import Query, Term

# A query can be a whole pasted page, and each matcher costs an index lookup.
_MAX_EXPANDED_MATCHERS, _MAX_LITERAL_MATCHERS = 64, 3
_STOP_WORD_WEIGHT = 0.1
_STOP_WORDS = frozenset(
    re.findall(
        r"\S+",
        """
        a about after again ago all also am an and any are as at be because been before being between both but by can
        could d did do does doing during each for from had has have having he her him his how i if in into is it its
        just ll m many me more most much my of on once or other our re s same she should so some such t than that the
        their them then there these they this those through to too until us ve very was we were what when where whether
        which while who whom whose why will with would you your
        什么 怎么 怎样 如何 为何 哪个 哪些 哪里 哪一 哪种 多少 是否 可以 我们 你们 他们
        这个 那个 一个 一下 之前 以前 上次 那次
        """,
    )
)
# A bigram that contains one of these usually spans two words.
_PARTICLES = frozenset("的了是在吗呢吧啊么什哪谁很太和与或把被我你他她它这那个就都也")
# The weight of a part of a typed identifier, and of a bigram with one particle.
_PART_WEIGHT, _PARTICLE_WEIGHT = 0.5, 0.3


class Matcher(msgspec.Struct, frozen=True, eq=False, dict=True):
    """A weighted condition that matches any of its `forms`. Matchers compare by identity, which hashes quickly."""

    forms: tuple[Term, ...]
    weight: float = 1.0
    # Match only whole words, as the index does.
    whole_word: bool = True
    # Match the punctuation of the query too.
    is_literal: bool = False
    # The user's regular expression, which replaces `forms` and applies to unfolded text.
    expression: str | None = None
    # Match the parts of camelCase identifiers too. Each form must be a single word.
    in_identifiers: bool = False

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Return the compiled regular expression, which applies to folded text unless `expression` is set."""
        if self.expression is not None:
            return re.compile(self.expression, re.IGNORECASE | re.MULTILINE)
        if self.is_literal:
            return re.compile("|".join(r"\s+".join(map(re.escape, form.literal.split())) for form in self.forms))
        return re.compile("|".join(form.to_regex(whole_word=self.whole_word) for form in self.forms))

    @property
    def is_stop_word(self) -> bool:
        """Return whether the matcher consists only of stop words."""
        return self.weight <= _STOP_WORD_WEIGHT

    def to_fts_query(self) -> str:
        """Return the FTS5 expression that matches any of the forms."""
        phrases = [form.to_fts_phrase() for form in self.forms]
        if self.in_identifiers:
            phrases += [form.to_fts_phrase(tokenizer.PART_PREFIX) for form in self.forms]
        return " OR ".join(phrases)


def build_required_matchers(query: Query, *, whole_word: bool) -> list[Matcher]:
    """Return one matcher for each group of terms. A session that matches all of them is a hit."""
    return [
        Matcher(
            _list_spellings(*group),
            _STOP_WORD_WEIGHT if all(term.literal in _STOP_WORDS for term in group) else 1.0,
            whole_word,
        )
        for group in query.groups
    ]


def build_excluded_matchers(query: Query) -> list[Matcher]:
    """Return one whole-word matcher for each excluded term."""
    return [Matcher(_list_spellings(term)) for term in query.excluded]


def build_regex_matchers(expressions: Sequence[str]) -> list[Matcher]:
    """Return one matcher for each of `expressions`. Raise InvalidInputError if one does not compile."""
    matchers = [Matcher((), expression=expression) for expression in expressions]
    try:
        return [matcher for matcher in matchers if matcher.pattern]
    except (re.error, OverflowError, RecursionError) as error:
        raise InvalidInputError(notices.BAD_EXPRESSION(cause=error)) from None


def build_literal_matchers(query: Query) -> list[Matcher]:
    """Return the matchers for exact occurrences: terms with their punctuation, and all terms as one phrase."""
    matchers = [Matcher((term,), is_literal=True) for term in query.terms if term.is_punctuated][:_MAX_LITERAL_MATCHERS]
    terms = query.terms
    if len(terms) > 1 and len(terms) == len(query.groups) and all(term.words for term in terms):
        matchers.append(Matcher((Term(" ".join(term.text for term in terms), terms[-1].prefix),)))
    return matchers


def expand_query(query: Query) -> list[Matcher]:
    """Return matchers for inflected English words, identifier parts and Chinese bigrams, without stop words."""
    matchers: dict[tuple[Term, ...], Matcher] = {}
    for term in query.terms:
        for matcher in _expand_term(term):
            matchers.setdefault(matcher.forms, matcher)
    return sorted(matchers.values(), key=lambda matcher: -matcher.weight)[:_MAX_EXPANDED_MATCHERS]


def _expand_term(term: Term) -> Iterator[Matcher]:
    for standalone, grouped in groupby(term.words, tokenizer.is_standalone):
        run = [word for word in grouped if word != tokenizer.GAP]
        if not standalone:
            yield from (_build_word_matcher(word) for word in run if word not in _STOP_WORDS)
            if len(run) > 1 and not _STOP_WORDS.issuperset(run[1:]):
                yield Matcher((Term(" ".join(run)),))
        else:
            for text in map("".join, pairwise(run)) if len(run) > 1 else run:
                forms = _list_spellings(Term(text))
                particle_count = max(sum(character in _PARTICLES for character in form.text) for form in forms)
                if particle_count < len(text) and _STOP_WORDS.isdisjoint(form.text for form in forms):
                    yield Matcher(forms, _PARTICLE_WEIGHT if particle_count else 1.0)
    for part in tokenizer.list_identifier_parts(term.text):
        if part not in _STOP_WORDS:
            yield _build_word_matcher(part, _PART_WEIGHT)
    if term.prefix:
        yield Matcher(_list_spellings(term))


def _build_word_matcher(word: str, weight: float = 1.0) -> Matcher:
    from pipeline.search.word_forms import list_word_forms

    forms = (form for form in list_word_forms(word) if form.prefix or form.text not in _STOP_WORDS)
    return Matcher(tuple(forms), weight, in_identifiers=True)


def _list_spellings(*terms: Term) -> tuple[Term, ...]:
    """Return `terms` with their spellings in the other Chinese script."""
    return tuple(Term(text, term.prefix) for term in terms for text in list_spellings(term.text))
