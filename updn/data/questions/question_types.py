"""Question types in VQA's sense: the frequent opening words of the training questions."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

NO_TYPE = "none of the above"
_LONGEST = 4  # Words, as in "what color is the".
_WORD = re.compile(r"\w+")


def words_of(question: str) -> list[str]:
    return _WORD.findall(question.lower())


def frequent_openings(questions: Sequence[str]) -> list[str]:
    """Openings that each take at least 0.5% of the questions, and ten, once the longer ones have theirs."""
    needed = max(10, len(questions) // 200)
    # The last word is left out, so that a type is never a whole question.
    waiting = Counter(tuple(words_of(question)[:-1][:_LONGEST]) for question in questions)
    openings = []
    for length in range(_LONGEST, 0, -1):
        counts: Counter[tuple[str, ...]] = Counter()
        for words, count in waiting.items():
            counts[words[:length]] += count
        frequent = {words for words, count in counts.items() if len(words) == length and count >= needed}
        waiting = Counter({words: count for words, count in counts.items() if words not in frequent})
        openings += [" ".join(words) for words in frequent]
    return sorted(openings)


def question_types(questions: Iterable[str], openings: Collection[str]) -> list[str]:
    """The longest of `openings` that each question starts with."""
    known = {tuple(words_of(opening)): opening for opening in openings}
    lengths = sorted({len(words) for words in known}, reverse=True)
    starts = (tuple(words_of(question)) for question in questions)
    return [next((known[words[:n]] for n in lengths if words[:n] in known), NO_TYPE) for words in starts]


def are_openings(questions: Sequence[str], types: Sequence[str | None]) -> bool:
    """Whether a file's own types are openings, and not categories such as "color" or "PRES"."""
    step = max(1, len(questions) // 1000)
    pairs = [(text, kind) for text, kind in zip(questions[::step], types[::step], strict=True) if kind]
    fitting = sum(kind == NO_TYPE or " ".join(words_of(text)).startswith(kind) for text, kind in pairs)
    return fitting > len(pairs) / 2
