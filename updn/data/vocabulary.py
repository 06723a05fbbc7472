"""The answers and words that a model knows, drawn only from the questions that it trains on."""

import io
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from updn.data.files import SourceFile, list_files
from updn.data.split import Split
from updn.errors import UpdnError, brief
from updn.metrics.accuracy import References
from updn.metrics.normalization import normalize_answer
from updn.modeling.processor import split_words


def answer_vocabulary(references: References, size: int | None = None, min_count: int = 1) -> list[str]:
    """The answers that most often lead a question's references, each in its usual spelling."""
    top = references.top_forms
    forms = references.forms
    usual = references.usual_spellings
    counts = np.bincount(top[top >= 0], minlength=len(forms))
    votes = np.bincount(references.form, minlength=len(forms))
    frequent = np.flatnonzero(counts >= min_count).tolist()
    if not frequent:
        raise UpdnError(
            f"No answer is seen {min_count} times in training, as this recipe asks. Use the default recipe."
        )
    frequent.sort(key=lambda form: (-counts[form], -votes[form], normalize_answer(usual[form]), forms[form]))
    return [usual[form] for form in frequent[:size]]


class SoftTargets:
    """Each question's VQA accuracy for each answer of a vocabulary, kept sparse."""

    def __init__(self, references: References, answers: Sequence[str]):
        self.shape = len(references), len(answers)
        spelled = {answer: place for place, answer in enumerate(answers)}
        index = {references.normalize(answer): place for answer, place in reversed(spelled.items())}
        question, form, score, _ = references.targets
        # A vocabulary from other data may spell one form in two ways.
        forms = zip(references.usual_spellings, references.forms, strict=True)
        answer = np.array([spelled.get(usual, index.get(text, -1)) for usual, text in forms], dtype=np.int64)[form]
        known = answer >= 0
        self.question = question[known]
        self.answer = answer[known]
        self.score = score[known].astype(np.float32)

    def dense(self) -> np.ndarray:
        """(questions, answers)"""
        scores = np.zeros(self.shape, np.float32)
        scores[self.question, self.answer] = self.score
        return scores

    def column(self, answer: int) -> np.ndarray:
        """(questions,): one answer's scores."""
        return np.bincount(self.question, self.score * (self.answer == answer), self.shape[0]).astype(np.float32)

    def mean_by(self, groups: np.ndarray) -> np.ndarray:
        """(groups, answers): each answer's mean score among the questions of each group."""
        totals = np.zeros((groups.max() + 1, self.shape[1]), np.float32)
        np.add.at(totals, (groups[self.question], self.answer), self.score)
        return totals / np.maximum(np.bincount(groups), 1)[:, None].astype(np.float32)


def word_vocabulary(train: Split, min_images: int) -> list[str]:
    """The words that the questions of at least `min_images` images have, most frequent first."""
    split = cache(split_words)
    uses: dict[str, list[int]] = defaultdict(list)  # The image of each use of a word.
    for question, image in zip(train.values("question"), train.images.tolist(), strict=True):
        for word in split(question):
            uses[word].append(image)
    known = [word for word in uses if len(set(uses[word])) >= min_images]
    return sorted(known, key=lambda word: (-len(uses[word]), word))


GLOVE = "glove.6B.300d"
_GLOVE_REPO = "stanfordnlp/glove"
_GLOVE_ARCHIVE = "glove.6B.zip"
_NUMBER = re.compile(r"-*\.?\d")


def find_vectors(source: str | Path | None) -> SourceFile:
    """The file at `source`, or GloVe 6B 300-d from the Hub. Of a zip with several files, the 300-d one."""
    if source is None:
        try:
            source = hf_hub_download(_GLOVE_REPO, _GLOVE_ARCHIVE)
        except Exception as error:  # HTTP, connection and cache errors share no base.
            raise UpdnError(
                f"Could not fetch the default word vectors, {_GLOVE_ARCHIVE} of {_GLOVE_REPO} ({brief(error)}). "
                "Pass --word-vectors FILE with a GloVe text file, or --word-vectors none to start from random ones."
            ) from error
    files = list_files(source)
    wide = files if len(files) == 1 else [file for file in files if file.path.name.endswith("300d.txt")]
    if len(wide) != 1:
        raise UpdnError(f"{source} holds {len(files)} files. Pass one GloVe text file as --word-vectors.")
    return wide[0]


def read_vectors(file: SourceFile, wanted: Collection[str], frequent: int) -> tuple[dict[str, np.ndarray], int]:
    """The vectors of the `wanted` words and of the file's first `frequent` words, and their width.

    Words are put in lower case; the first spelling in the file, which is the most frequent, counts.
    """
    vectors: dict[str, np.ndarray] = {}
    width = 0
    with file.open() as stream:
        try:
            for number, line in enumerate(io.TextIOWrapper(stream, encoding="utf-8-sig"), 1):
                head = line.split(maxsplit=1)
                if not head or (not width and len(line.split()) == 2 and head[0].isdigit()):
                    continue  # An empty line, or word2vec's header.
                word = head[0].lower()
                if not width or (word not in vectors and (word in wanted or number <= frequent)):
                    cells = line.split()[1:]
                    width = width or len(cells)
                    if len(cells) <= width or _NUMBER.match(cells[0]):  # Otherwise, a phrase with spaces.
                        vectors[word] = _vector(cells, width, f"{file.label}, line {number}")
        except UnicodeDecodeError:
            raise UpdnError(f"{file.label}: not UTF-8 text. Pass word vectors in GloVe's text format.") from None
    if not vectors.keys() & wanted:
        raise UpdnError(f"{file.label} has no vector for any word of the training questions.")
    return vectors, width


def _vector(cells: list[str], width: int, where: str) -> np.ndarray:
    with suppress(ValueError):
        vector = np.array(cells, dtype=np.float32)
        if width and len(vector) == width and np.isfinite(vector).all():
            return vector
    raise UpdnError(f"{where}: expected a word and {width or 'some'} finite numbers, as in a GloVe text file.")


def rare_answers(train: Split, answers: Sequence[str], safe: Collection[str] = ()) -> list[int]:
    """The positions of the answers that at most one image has, other than those that are known to be `safe`."""
    targets = SoftTargets(train.references, answers)
    pairs = np.unique(targets.answer * len(train) + train.images[targets.question])
    counts = np.bincount(pairs // len(train), minlength=len(answers))
    return [place for place in np.flatnonzero(counts < 2).tolist() if answers[place] not in safe]
