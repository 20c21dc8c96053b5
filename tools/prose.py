"""Generates English and Chinese with realistic word frequencies, so that it compresses and indexes like real text."""

import random
from functools import cache
from itertools import accumulate

COMMON_WORD, COMMON_CHINESE_WORD = "the", "我们"

_ENGLISH_WORDS = (
    "the of to and a in is it that for this with on file test we be as not function return error code if can should "
    "will value from call now line change check use need data path run type name when first so but then config index"
)
_CHINESE_WORDS = (
    "的 我们 了 是 在 需要 这个 文件 可以 一个 代码 测试 问题 函数 修改 使用 数据 配置 然后 检查 错误 返回 现在 运行"
)
_SYLLABLES = [
    start + vowel + end for start in "bcdfghlmnprstvw" for vowel in "aeiou" for end in ("", "n", "r", "s", "t")
]
_VOCABULARY_SIZE = 40_000


def _sample_zipf(rng: random.Random, ranked_words: list[str], count: int) -> list[str]:
    return rng.choices(
        ranked_words, cum_weights=list(accumulate(1 / (rank + 2) for rank in range(len(ranked_words)))), k=count
    )


class Prose:
    """Seeded corpora of English, Chinese and source code, from which random substrings are taken."""

    def __init__(self, seed: int) -> None:
        rng = random.Random(seed)
        words = _ENGLISH_WORDS.split() + [
            "".join(rng.choices(_SYLLABLES, k=rng.choice((1, 2, 2, 3)))) for _ in range(_VOCABULARY_SIZE)
        ]
        characters = [chr(code) for code in rng.sample(range(0x4E00, 0x9FA5), 3000)]
        pairs = _sample_zipf(rng, characters, 2 * _VOCABULARY_SIZE)
        chinese = _CHINESE_WORDS.split() + [
            first + second for first, second in zip(pairs[::2], pairs[1::2], strict=True)
        ]
        self._english = self._join_words(
            rng, _sample_zipf(rng, words, 500_000), [" "] * 24 + [", ", ", ", ". ", ".\n", " — "]
        )
        self._code = self._join_words(
            rng, _sample_zipf(rng, words, 400_000), [" ", " ", " = ", "(", ")\n    ", ".", "_", "/", ", ", '"']
        )
        self._chinese = self._join_words(
            rng, _sample_zipf(rng, chinese, 700_000), [""] * 30 + [*"，，，，。。：", " Redis ", " `index.py` "]
        )

    @staticmethod
    def _join_words(rng: random.Random, words: list[str], separators: list[str]) -> str:
        return "".join(
            word + separator for word, separator in zip(words, rng.choices(separators, k=len(words)), strict=True)
        )

    @staticmethod
    def _sample_substring(rng: random.Random, corpus: str, length: int) -> str:
        start = rng.randrange(len(corpus) - length)
        return corpus[start : start + length]

    def generate_text(self, rng: random.Random, size: int, *, chinese: bool) -> str:
        """Return text of about `size` bytes in UTF-8."""
        return (
            self._sample_substring(rng, self._chinese, size // 3)
            if chinese
            else self._sample_substring(rng, self._english, size)
        )

    def generate_code(self, rng: random.Random, size: int) -> str:
        """Return `size` characters that resemble source code."""
        return self._sample_substring(rng, self._code, size)


get_prose = cache(Prose)
