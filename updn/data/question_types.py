"""Question types in VQA's sense: the frequent opening words of the training questions."""

import re
import unicodedata
from collections.abc import Collection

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


def _spelled(words: str) -> str:
    return _NEEDLESS_SPACE.sub("", words)


def _starts(questions: pa.ChunkedArray, length: int) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Lists of the first `length` words of questions, and each question's place among them."""
    starts, codes, count = [], [np.zeros(0, np.int32)], 0
    for first in range(0, len(questions), _AT_ONCE):
        batch = questions[first : first + _AT_ONCE].combine_chunks()
        # Only each distinct beginning is read. A piece that may hold no word is a reason to read on.
        heads = _prefixes(pc.split_pattern(batch, " ", max_splits=length), length)
        encoded = heads.dictionary_encode()
        unsure = pc.match_substring_regex(encoded.dictionary, r"(^| )[^ \pL\pN]*( |$)")
        if pc.any(unsure).as_py():
            encoded = pc.if_else(unsure.take(encoded.indices), batch, heads).dictionary_encode()
        spaced = pc.replace_substring_regex(pc.ascii_lower(encoded.dictionary), r"[^\w ]+", " ")
        if others := encoded.dictionary.filter(
            foreign := pc.invert(pc.string_is_ascii(encoded.dictionary))
        ).to_pylist():
            spaced = pc.replace_with_mask(spaced, foreign, pa.array([" ".join(words_of(text)) for text in others]))
        starts.append(pc.list_slice(pc.ascii_split_whitespace(pc.ascii_trim_whitespace(spaced)), 0, length))
        codes.append(encoded.indices.to_numpy() + count)
        count += len(spaced)
    return pa.chunked_array(starts, pa.list_(pa.string())), np.concatenate(codes)


def _prefixes(words: pa.Array | pa.ChunkedArray, length: int) -> pa.Array | pa.ChunkedArray:
    return pc.binary_join(pc.list_slice(words, 0, length), " ")


def frequent_openings(questions: pa.ChunkedArray) -> list[str]:
    """Openings that each take at least 0.5% of the questions, and ten, once the longer ones have theirs."""
    needed = max(10, len(questions) // 200)
    starts, codes = _starts(questions, _LONGEST + 1)
    waiting, sizes = np.bincount(codes), pc.list_value_length(starts).to_numpy()
    openings: list[str] = []
    for length in range(_LONGEST, 0, -1):
        prefixes = _prefixes(starts, length).combine_chunks().dictionary_encode()
        prefix, longer = prefixes.indices.to_numpy(), sizes > length  # A type is never a whole question.
        frequent = np.bincount(prefix, waiting * longer) >= needed
        openings += map(_spelled, prefixes.dictionary.filter(frequent).to_pylist())
        waiting[frequent[prefix] & longer] = 0
    return sorted(openings)


def question_types(questions: pa.ChunkedArray, openings: Collection[str]) -> pa.Array:
    """The longest of `openings` that each question starts with."""
    known = {" ".join(words_of(opening)): opening for opening in sorted(openings) if opening != NO_TYPE}
    longest = max((words.count(" ") + 1 for words in known), default=1)
    starts, codes = _starts(questions, longest)
    found = [pc.index_in(_prefixes(starts, n), pa.array(list(known), pa.string())) for n in range(longest, 0, -1)]
    return pa.array([*known.values(), NO_TYPE]).take(pc.coalesce(*found, len(known)).to_numpy()[codes])


def are_openings(questions: pa.ChunkedArray, types: pa.ChunkedArray) -> bool:
    """Whether a file's own types are openings, and not categories such as "color" or "PRES"."""
    sample = np.arange(0, len(questions), max(1, len(questions) // 1000))
    pairs = zip(questions.take(sample).to_pylist(), types.take(sample).to_pylist(), strict=True)
    fitting = [kind == NO_TYPE or _spelled(" ".join(words_of(text))).startswith(kind) for text, kind in pairs if kind]
    return sum(fitting) > len(fitting) / 2
