"""The multi-pattern matcher is equivalent to one substring test for each pattern."""

from unittest.mock import patch

from hypothesis import given, strategies as st

from pipeline.util import multi_pattern


@given(
    st.lists(st.text("ab中", min_size=1, max_size=3), min_size=1, max_size=5, unique=True),
    st.text("ab中c", max_size=60),
)
def test_matcher_agrees_with_the_in_operator_across_overlaps_and_chunks(patterns, text):
    expected = {index for index, pattern in enumerate(patterns) if pattern in text}
    with patch.object(multi_pattern, "_CHUNK_LENGTH", 16):
        matcher = multi_pattern.MultiPatternMatcher(patterns)
        assert matcher.find_pattern_indexes(text) == expected
        assert matcher.matches_any(text.encode()) == bool(expected)
