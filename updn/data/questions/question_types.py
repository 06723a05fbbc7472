"""Question types in VQA's sense: the frequent opening words of the training questions."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

NO_TYPE = "none of the above"
_LONGEST = 4  # Words, as in "what color is the".
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_WORD = regex.compile(rf"(?V1){_UNSPACED}\p{{M}}*|[[\p{{L}}\p{{M}}\p{{N}}_]--{_UNSPACED}]+")
_ASCII_WORD = re.compile(r"\w+")
_NEEDLESS_SPACE = regex.compile(rf"(?<={_UNSPACED}\p{{M}}*) (?={_UNSPACED})")
_AT_ONCE = 200_000


def words_of(question: str) -> list[str]:
    """In a script that is written without spaces, each character counts as a word."""
    text = question.lower()
    return _ASCII_WORD.findall(text) if text.isascii() else _WORD.findall(unicodedata.normalize("NFC", text))


def _spelled(words: Sequence[str]) -> str:
    return _NEEDLESS_SPACE.sub("", " ".join(words))


def _starts(questions: pa.ChunkedArray, length: int) -> tuple[list[tuple[str, ...]], np.ndarray]:
    """The distinct runs of up to `length` words that the questions start with, and each question's."""
    starts: dict[tuple[str, ...], int] = {}
    codes = [np.zeros(0, np.int32)]
    for first in range(0, len(questions), _AT_ONCE):
        batch = questions[first : first + _AT_ONCE].combine_chunks()
        # Python reads only each distinct beginning. A piece that may hold no word is a reason to read on.
        heads = pc.binary_join(pc.list_slice(pc.split_pattern(batch, " ", max_splits=length), 0, length), " ")
        encoded = heads.dictionary_encode()
        unsure = pc.match_substring_regex(encoded.dictionary, r"(^| )[^ \pL\pN]*( |$)")
        if pc.any(unsure).as_py():
            encoded = pc.if_else(unsure.take(encoded.indices), batch, heads).dictionary_encode()
        found = [
            starts.setdefault(tuple(words_of(text)[:length]), len(starts)) for text in encoded.dictionary.to_pylist()
        ]
        codes.append(np.array(found, np.int32)[encoded.indices.to_numpy()])
    return list(starts), np.concatenate(codes)


def frequent_openings(questions: pa.ChunkedArray) -> list[str]:
    """Openings that each take at least 0.5% of the questions, and ten, once the longer ones have theirs."""
    needed = max(10, len(questions) // 200)
    starts, codes = _starts(questions, _LONGEST + 1)
    waiting: Counter[tuple[str, ...]] = Counter()
    for words, count in zip(starts, np.bincount(codes).tolist(), strict=True):
        waiting[words[:-1]] += count  # The last word is left out, so that a type is never a whole question.
    openings: list[str] = []
    for length in range(_LONGEST, 0, -1):
        frequent = {words for words, count in waiting.items() if len(words) == length and count >= needed}
        openings += map(_spelled, frequent)
        shorter: Counter[tuple[str, ...]] = Counter()
        for words, count in waiting.items():
            shorter[words[: length - 1]] += count * (words not in frequent)
        waiting = shorter
    return sorted(openings)


def question_types(questions: pa.ChunkedArray, openings: Collection[str]) -> pa.Array:
    """The longest of `openings` that each question starts with."""
    known = {tuple(words_of(opening)): opening for opening in sorted(openings) if opening != NO_TYPE}
    lengths = sorted({len(words) for words in known}, reverse=True)
    starts, codes = _starts(questions, max([*lengths, 1]))
    types = [next((known[words[:n]] for n in lengths if words[:n] in known), NO_TYPE) for words in starts]
    return pa.array(types, pa.string()).take(codes)


def are_openings(questions: pa.ChunkedArray, types: pa.ChunkedArray) -> bool:
    """Whether a file's own types are openings, and not categories such as "color" or "PRES"."""
    sample = np.arange(0, len(questions), max(1, len(questions) // 1000))
    pairs = zip(questions.take(sample).to_pylist(), types.take(sample).to_pylist(), strict=True)
    fitting = [kind == NO_TYPE or _spelled(words_of(text)).startswith(kind) for text, kind in pairs if kind]
    return sum(fitting) > len(fitting) / 2
