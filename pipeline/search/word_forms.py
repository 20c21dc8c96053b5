"""Lists the inflections of an English word. The index stores words as written, so Snowball is applied to queries."""

import Stemmer  # type: ignore[import-not-found]

from pipeline.search.query import Term

# From this length on, nearly all words that start with a stem are derived from it.
_MIN_PREFIX_LENGTH = 5
_ENDINGS = ("", "s", "e", "es", "ed", "ing", "ings", "ly", "ely", "y", "ies", "ied", "ying")
# Snowball removes suffixes only.
_IRREGULAR_FORMS = [
    forms.split()
    for forms in (
        *("begin began begun", "break broke broken", "bring brought", "build built", "buy bought", "catch caught"),
        *("child children", "choose chose chosen", "find found", "freeze froze frozen", "give gave given"),
        *("grow grew grown", "hang hung", "hide hid hidden", "hold held", "index indices", "keep kept", "lead led"),
        *("lose lost", "make made", "pay paid", "run ran", "sell sold", "send sent", "speak spoke spoken"),
        *("spend spent", "take took taken", "teach taught", "throw threw thrown", "win won", "write wrote written"),
    )
]


def list_word_forms(word: str) -> list[Term]:
    """Return terms that match the lower-case `word` and the words with the same stem, the longest first."""
    if not (word.isascii() and word.isalpha()) or len(word) < 3:
        return [Term(word)]
    # A Stemmer is not thread-safe, and is cheap to create.
    stemmer = Stemmer.Stemmer("english")
    stem = stemmer.stemWord(word)
    base, *irregular = next(
        (forms for forms in _IRREGULAR_FORMS if word in forms or stem == stemmer.stemWord(forms[0])), [word]
    )
    stem, forms = stemmer.stemWord(base), {word, base, *irregular}
    # A stem can end in a letter that some of its words lack: "queri" for "query", and "write" for "writing".
    root = stem[:-1] if stem[-1] in "ie" else stem
    if len(root) >= _MIN_PREFIX_LENGTH:
        return [Term(root, prefix=True), *(Term(form) for form in sorted(forms) if not form.startswith(root))]
    doubled = (stem + stem[-1] + ending for ending in ("ed", "ing") if stem[-1] not in "aeiouwxy")
    candidates = (*(root + ending for ending in _ENDINGS), *doubled)
    forms.update(candidate for candidate in candidates if stemmer.stemWord(candidate) == stem)
    return [Term(form) for form in sorted(forms, key=lambda form: (-len(form), form))]
