"""The whole-word tokenizer of the GloVe encoders. It is a plain `tokenizers` file, with no code of its own."""

from collections.abc import Iterable
from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

SPECIAL_WORDS = ("[PAD]", "[UNK]")

# Words as GloVe splits them ("is n't", "man 's"). Punctuation is dropped.
_WORD = Regex(r"n't\b|(?<=\w)'(?:s|re|ve|ll|d|m)\b|\w+?(?=n't\b)|\w+")
_SPLITTER = pre_tokenizers.Split(_WORD, "removed", invert=True)
_NORMALIZER = normalizers.Sequence(
    [
        normalizers.Replace(Regex("[’‘`´]"), "'"),
        normalizers.NFKC(),
        normalizers.BertNormalizer(strip_accents=False, lowercase=True),
    ]
)


def split_words(text: str) -> list[str]:
    return [word for word, _ in _SPLITTER.pre_tokenize_str(_NORMALIZER.normalize_str(text))]


def word_tokenizer(words: Iterable[str]) -> Any:
    """A tokenizer whose ids are the two special words, then `words` in order."""
    pad, unknown = SPECIAL_WORDS
    vocabulary = {word: index for index, word in enumerate(dict.fromkeys([*SPECIAL_WORDS, *words]))}
    backend = Tokenizer(models.WordLevel(vocabulary, unknown))
    backend.normalizer, backend.pre_tokenizer = _NORMALIZER, _SPLITTER
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=pad, unk_token=unknown)
