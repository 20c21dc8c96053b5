"""Defines a search request, and derives from its text the matchers, periods and message kinds that ranking favours."""

import re
from collections.abc import Sequence
from functools import cached_property

import msgspec

from pipeline.search import matchers, message_kinds
from pipeline.search.dates import DateMention, Period, find_date_mentions
from pipeline.search.listing import Filters
from pipeline.search.matchers import Matcher
from pipeline.search.query import Query, Term, parse_query

# Up to this many terms, a query is a list of keywords, whose typed forms are preferred to their inflections.
_MAX_KEYWORD_COUNT = 3
_TYPED_FORM_WEIGHT, _DATE_TEXT_WEIGHT = 0.25, 0.5
# The words with which a question asks for a kind of tool call.
_INTENT_PATTERNS = {
    message_kinds.COMMAND: r"\b(?:commands?|ran|run|running|executed?)\b|命令|指令|执行|執行|运行|運行",
    message_kinds.CHANGE: (
        r"\b(?:edit(?:s|ed)?|chang(?:e[ds]?)|wr[io]te|written|created?|modif(?:y|ied)|updated?|generated?|add(?:ed)?)\b"
        "|改|写|寫|编辑|編輯|生成|创建|創建|新建"
    ),
}
_FILE_NAME = r"\.[a-z]\w{0,9}\b"


class SearchRequest(msgspec.Struct, frozen=True, dict=True):
    """A parsed query with its required matchers, roles and filters."""

    # The query as typed. It is empty for regular expressions.
    text: str
    query: Query
    # One for each group of the query's terms, or for each regular expression.
    required: Sequence[Matcher]
    roles: tuple[str, ...]
    filters: Filters
    # The normalized path, or its last components, of a file that a session must have changed.
    file: str | None = None

    @property
    def is_question(self) -> bool:
        """Return whether the query is a sentence: it has a stop word, and more terms than a list of keywords."""
        return len(self.required) > _MAX_KEYWORD_COUNT and any(matcher.is_stop_word for matcher in self.required)

    @cached_property
    def date_mentions(self) -> list[DateMention]:
        """Return the dates in the query."""
        return list(find_date_mentions(self.text))

    @cached_property
    def periods(self) -> list[Period]:
        """Return the periods whose messages are favoured: those that the query mentions, or else the filters' range."""
        filters = self.filters
        if self.date_mentions or not filters.has_time_range:
            return [mention.period for mention in self.date_mentions]
        return [Period(filters.since or 0, 1 << 62 if filters.until is None else filters.until)]

    @cached_property
    def expanded_matchers(self) -> list[Matcher]:
        """Return the matchers that find related sessions. The words of a date count only as one phrase."""
        text, date_terms = self.text, []
        for mention in self.date_mentions:
            text = text.replace(mention.text, " ")
            if re.search(r"\d", mention.text):
                date_terms.append(Term(mention.text))
        return [
            *matchers.expand_query(parse_query(text).keep_indexable_terms() if self.date_mentions else self.query),
            *(Matcher((term,), _DATE_TEXT_WEIGHT) for term in date_terms),
        ]

    @cached_property
    def scored_matchers(self) -> list[Matcher]:
        """Return all matchers that contribute to a score."""
        typed = [matcher for matcher in self.required if not matcher.is_stop_word]
        is_keyword_list = len(typed) <= _MAX_KEYWORD_COUNT
        if not self.expanded_matchers:
            typed = list(self.required)
        elif is_keyword_list or not typed[0].whole_word:
            typed = [msgspec.structs.replace(matcher, weight=_TYPED_FORM_WEIGHT) for matcher in typed]
        else:
            typed = []
        # Matching punctuation reads stored text, which the apostrophes of a whole question do not justify.
        exact = [
            matcher
            for matcher in matchers.build_literal_matchers(self.query)
            if is_keyword_list or not matcher.is_literal
        ]
        return [*self.expanded_matchers, *typed, *exact]

    @cached_property
    def requested_kinds(self) -> set[int]:
        """Return the kinds of tool calls that the question asks about. An edit requires a file name as well."""
        kinds = {kind for kind, pattern in _INTENT_PATTERNS.items() if re.search(pattern, self.text, re.I | re.A)}
        return kinds if re.search(_FILE_NAME, self.text, re.I | re.A) else kinds - {message_kinds.CHANGE}
