"""When two answers are the same: the official VQA evaluator's normal form, quirks included, and a gentler one."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

_MARKS = frozenset(';/[]"{}()=+\\_-><@`,?!')
_COMMA_IN_NUMBER = re.compile(r"\d,\d")
_LOOSE_PERIOD = re.compile(r"\.(?!\d)")
_MOST_PERIODS = 32  # The evaluator passes a flag whose value is 32 where the count goes.

_NUMBERS = "zero one two three four five six seven eight nine ten"
_CONTRACTED = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d've": "he it she somebody someone something there they we who y'all you",
    "'d": "he how it someone something there they where who you",
    "'ll": "how it somebody someone something they what who why y'all you",
    "'s": "he how somebody someone that there what when where who why",
    "'re": "there they what why you",
    "": "ma'am o'clock 'ow's'at 'twas y'all",
}

# What each word becomes. Articles vanish, and a contraction that lacks one apostrophe gets it back.
WORDS = {
    **dict.fromkeys(["a", "an", "the"], ""),
    **{word: str(value) for value, word in enumerate(_NUMBERS.split())},
    "none": "0",
    **{
        word[:place] + word[place + 1 :]: word
        for ending, stems in _CONTRACTED.items()
        for word in (stem + ending for stem in stems.split())
        for place, character in enumerate(word)
        if character == "'"
    },
    "somebody'd": "somebodyd",  # The evaluator has this one backwards.
}


def tidy(answer: str) -> str:
    """The step that always applies: tabs and newlines become spaces, and the ends are stripped."""
    return answer.replace("\n", " ").replace("\t", " ").strip()


def normalize_answer(answer: str) -> str:
    """The official normal form, which drops punctuation and signs."""
    text = before = tidy(answer)
    for mark in _MARKS.intersection(before):
        deleted = f"{mark} " in before or f" {mark}" in before or _COMMA_IN_NUMBER.search(before)
        text = text.replace(mark, "" if deleted else " ")
    text = _LOOSE_PERIOD.sub("", text, count=_MOST_PERIODS)
    words = [WORDS.get(word, word) for word in text.lower().split()]
    return " ".join(filter(None, words))


_TEENS = "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELLED = {word: value for value, word in enumerate(f"{_NUMBERS} {_TEENS}".split())} | {
    f"{tens} {unit}".removesuffix(" zero"): 10 * place + value
    for place, tens in enumerate(_TENS.split(), 2)
    for value, unit in enumerate(_NUMBERS.split()[:10])
}
_TYPOGRAPHY = str.maketrans("−–‐‑‘’“”", "----''\"\"")
_FOLDS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"(?<=[^.]) ?[.。।]$": "",
    r"(?<!\S)(?:(?:an|the) (?=\w)|a (?=[^\W\d][\w-]))": "",  # Not the letter in "A B" or "A 1".
    r"(?<=\w\w)-(?=[^\W\d])|(?<=[^\W\d])-(?=[^\W\d]{2})": " ",  # A hyphen in "x-ray" is no sign.
    rf"\b(?:(?:{_TENS.replace(' ', '|')}) (?:{'|'.join(_NUMBERS.split()[1:10])})|[a-z]+)\b":
        lambda found: str(_SPELLED.get(found[0], found[0])),
    r"(?<![\w.,])[1-9]\d{0,2}(?:,\d{3})+(?![\d,])": lambda found: found[0].replace(",", ""),
    r"(?<![\w.])(\d*)\.(\d+)(?![\d.])": lambda found: f"{found[1] or 0}.{found[2]}".rstrip("0").rstrip("."),
    r" ?([-+<>=≤≥/%,;:()°]) ?": r"\1",
}  # fmt: skip


@lru_cache(1 << 16)
def fold_answer(answer: str) -> str:
    """Fold case, spaces, articles before a word, a final full stop and the spelling of numbers. Signs stay."""
    text = " ".join(unicodedata.normalize("NFC", answer.casefold()).translate(_TYPOGRAPHY).split())
    for pattern, replacement in _FOLDS.items():
        text = re.sub(pattern, replacement, text)
    return text
