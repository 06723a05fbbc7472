"""The normal form of an answer, as the official VQA evaluator defines it, quirks included."""

import re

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
    text = before = tidy(answer)
    for mark in _MARKS.intersection(before):
        deleted = f"{mark} " in before or f" {mark}" in before or _COMMA_IN_NUMBER.search(before)
        text = text.replace(mark, "" if deleted else " ")
    if "." in text:
        text = _LOOSE_PERIOD.sub("", text, count=_MOST_PERIODS)
    return " ".join([mapped for word in text.lower().split() if (mapped := WORDS.get(word, word))])
