"""Measures the recall and the latency of searches for natural-language questions."""

import json
import random
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from pipeline.api.search import search_sessions
from pipeline.archive.ownership import open_store
from pipeline.policy.layers import GlobalOptions
from pipeline.search.listing import Filters, Page
from pipeline.util import clock
from tools.bench import Target
from tools.bench.commands import measure_seconds, run_coldstore, write_policy
from tools.logs import SessionLog
from tools.prose import get_prose

QUESTIONS_DIRECTORY = Path(__file__).parents[3] / "shared" / "questions"

_LANGUAGES = {"en": "English", "zh": "Chinese"}
_TIMED_QUESTION_COUNT = 9
# In a long chat, each passage is surrounded by this many turns of synthetic text.
_PADDING_TURN_COUNT = 40


def measure_targets(home: Path, shape: str, seed: int) -> Iterator[Target]:
    """Yield the latency targets for the huge shape, and the recall targets for the tiny shape."""
    if shape == "huge":
        yield from _time_questions(home, seed)
    if shape == "tiny" and QUESTIONS_DIRECTORY.is_dir():
        for language_code, language in _LANGUAGES.items():
            for kind, padding_turns, stride, minimum in (
                ("passages", 0, 1, 98),
                ("long chats", _PADDING_TURN_COUNT, 3, 95),
            ):
                with tempfile.TemporaryDirectory() as scratch:
                    recall = measure_recall(
                        Path(scratch), language_code, padding_turns=padding_turns, seed=seed, stride=stride
                    )
                yield Target(
                    f"Right session in the first five, {language} {kind}", 100 * recall, minimum, "%", is_minimum=True
                )


def measure_recall(home: Path, language_code: str, *, padding_turns: int = 0, seed: int = 1, stride: int = 1) -> float:
    """Return the fraction of questions whose session is among the first five results.

    One session per passage is written to `home` and swept. Only every `stride`-th question is searched for.
    """
    rng = random.Random(seed)
    questions = []
    for line in (QUESTIONS_DIRECTORY / f"xquad.{language_code}.jsonl").read_text(encoding="utf-8").splitlines():
        passage = json.loads(line)
        session_id = f"session-{uuid.UUID(int=rng.getrandbits(128), version=4)}"
        answers = [get_prose(seed).generate_text(rng, 900, chinese=language_code == "zh") for _ in range(padding_turns)]
        answers.insert(rng.randint(0, padding_turns), passage["text"])
        log = SessionLog(session_id, "/home/dev/reading", clock.now_ms() - 40 * clock.DAY_MS)
        for answer in answers:
            log.add_prompt("…").add_answer(answer)
        log.write(home)
        questions += [(question, session_id) for question in passage["questions"]]
    run_coldstore(write_policy(home), "sweep")
    store = open_store(GlobalOptions(str(home), None, None, {}))
    matches = []
    for question, session_id in questions[::stride]:
        results = search_sessions(store, [question], Filters(set()), Page(5), snippets=False).data
        matches.append(session_id in [hit.id for hit in results.results])
    return sum(matches) / len(matches)


def _time_questions(home: Path, seed: int) -> Iterator[Target]:
    rng, prose = random.Random(seed), get_prose(seed)
    with tempfile.TemporaryDirectory() as empty_home:
        for language_code, language in _LANGUAGES.items():
            ratios = []
            for _ in range(_TIMED_QUESTION_COUNT):
                # Three independent fragments, so that no session contains the entire question.
                fragments = [prose.generate_text(rng, 24, chinese=language_code == "zh") for _ in range(3)]
                question = (
                    "我们上次是怎么处理{}和{}的{}？" if language_code == "zh" else "How did we fix the {} and {} in {}?"
                )
                search_seconds = measure_seconds(run_coldstore, home, "search", "--", question.format(*fragments))
                ratios.append(search_seconds / measure_seconds(run_coldstore, Path(empty_home), "list"))
            yield Target(f"`search`, a whole {language} question, huge", median(ratios), 2, "× empty `list`")
