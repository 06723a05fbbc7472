"""Question types in VQA's sense: the frequent opening words of the training questions."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import pyarrow as pa
import regex

from updn.metrics.accuracy import Texts, categories

NO_TYPE = "none of the above"
_LONGEST = 4  # Words, as in "what color is the".
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = regex.compile(rf"(?V1){_UNSPACED}\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}_]--{_UNSPACED}]+")
# Turns all but letters, digits and "_" into spaces. For ASCII, that finds the words in a third of a pattern's time.
_MARKS_TO_SPACES = re.sub(rb"\W", b" ", bytes(range(256)))
_NEEDLESS_SPACE = regex.compile(rf"(?<={_UNSPACED}\p{{M}}*) (?={_UNSPACED})")


def words_of(question: str) -> list[str]:
    """In a script that is written without spaces, each character counts as a word."""
    text = question.lower()
    if text.isascii():
        return text.encode().translate(_MARKS_TO_SPACES).decode().split()
    return _WORD.findall(unicodedata.normalize("NFC", text))


def _spelled(words: Sequence[str]) -> str:
    return _NEEDLESS_SPACE.sub("", " ".join(words))


def frequent_openings(questions: list[str]) -> set[str]:
    """Openings that each take at least 0.5% of the questions, and ten, once the longer ones have theirs."""
    needed = max(10, len(questions) // 200)
    waiting: dict[tuple[str, ...], int] = defaultdict(int)  # Questions that have no type yet, by their first words.
    for question, count in Counter(questions).items():
        words = words_of(question)[:-1]  # A type is never a whole question.
        waiting[tuple(words[:_LONGEST])] += count
    openings = set()
    for length in range(_LONGEST, 0, -1):
        for start in [start for start in waiting if len(start) == length]:
            if waiting[start] >= needed:
                openings.add(_spelled(start))
            else:
                waiting[start[:-1]] += waiting[start]
    return openings


def question_types(questions: Texts, openings: Collection[str]) -> pa.Array:
    """The longest of `openings` that each question starts with."""
    known = {tuple(words_of(opening)): opening for opening in sorted(openings) if opening != NO_TYPE}
    longest = max(map(len, known), default=0)
    distinct, codes = categories(questions)
    types = []
    for question in distinct:
        start = tuple(words_of(question)[:longest])
        while start and start not in known:
            start = start[:-1]
        types.append(known[start] if start else NO_TYPE)
    return pa.array(types, pa.string()).take(codes)


def are_openings(typed: list[tuple[str, str]]) -> bool:
    """Whether the types that a file gives its questions are openings, and not categories such as "color" or "PRES"."""
    fitting = sum(kind == NO_TYPE or _spelled(words_of(question)).startswith(kind) for question, kind in typed)
    return fitting > len(typed) / 2
