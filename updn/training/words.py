"""The words that a model knows, and their first vectors."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa
import xxhash

from updn.data.questions.vocabulary import word_vocabulary
from updn.data.questions.word_vectors import GLOVE, find_vectors, read_vectors
from updn.modeling.tokenizer import split_words
from updn.runs.record import WordVectors

logger = logging.getLogger(__name__)


@dataclass
class Words:
    words: list[str] = field(default_factory=list)
    own: list[str] = field(default_factory=list)  # Those of them that come from the training questions.
    vectors: dict[str, np.ndarray] = field(default_factory=dict)  # Of those words that the file has.
    answer_vectors: np.ndarray | None = None  # The mean of each answer's words' vectors.
    width: int = 0
    record: WordVectors | None = None


def training_words(train: pa.Table, min_images: int) -> list[str]:
    """The words that the questions of at least `min_images` images have, most frequent first."""
    split, questions = cache(split_words), train["question"].to_pylist()
    images: dict[str, set[str]] = defaultdict(set)
    for question, image in zip(questions, train["image_id"].to_pylist(), strict=True):
        for word in split(question):
            if len(images[word]) < min_images:
                images[word].add(image)
    return [word for word in word_vocabulary(questions, split) if len(images[word]) >= min_images]


def with_vectors(words: list[str], source: str | None, answers: list[str], frequent_words: int) -> Words:
    """`words` and the most frequent words of the file `source`, with the vectors that it has. None is GloVe."""
    if (source or GLOVE).lower() == "none":
        return Words(words, words, record={"name": "none"})
    file, wanted = find_vectors(source), set(words)
    vectors, width = read_vectors(file, wanted.union(*map(split_words, answers)), frequent_words)
    meanings = [[vectors[word] for word in split_words(answer) if word in vectors] for answer in answers]
    answer_vectors = np.stack([np.mean(found or [np.zeros(width, np.float32)], 0) for found in meanings])
    # Entries such as "," would never come out of the tokenizer. Answers' words are not the model's.
    frequent = {word for word in list(vectors)[:frequent_words] if split_words(word) == [word]}
    kept = {word: vector for word, vector in vectors.items() if word in wanted or word in frequent}
    found = sum(word in kept for word in words)
    logger.info("%s of the %s training words have a vector.", f"{found:,}", f"{len(words):,}")
    record: WordVectors = {"name": GLOVE if source is None else file.path.name, "width": width, "found": found}
    record |= {"words": len(words), "hash": xxhash.xxh3_64_hexdigest(np.stack(list(vectors.values())).data)}
    return Words(list(dict.fromkeys([*words, *kept])), words, kept, answer_vectors, width, record)
