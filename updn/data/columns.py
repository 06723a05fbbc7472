"""The usual names of columns and of splits."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from updn.errors import require_known
from updn.metrics.rules import plain_name
from updn.sources import Columns

# Each field's usual column names, best first. Case, spaces, "_" and "-" don't count.
COLUMN_NAMES = {
    "question": "question questions sent question_text query",
    "image_id": "file_name image_id img_id id_image image_name img_name image_path img_path image_file "
    "image_filename image img photo picture",
    "answers": "answers answer direct_answers multiple_choice_answer answer_text correct_answer gt_answer "
    "ground_truth label labels",
    "question_id": "question_id qid q_id id",
    "question_type": "question_type",
    "answer_type": "answer_type",
    "split": "split subset partition set split_name data_split",
    "group": "rephrasing_group group group_id",
    "rephrasing_of": "rephrasing_of",
    "is_rephrasing": "is_rephrasing",
}

TRAINVAL = "trainval"  # Training and validation together. It is `train` where there is no other.
_SPLIT_SPELLINGS = {
    "train": "train training",
    "validation": "validation validate valid val dev eval evaluation minival nominival",
    "test": "test testing",
    "test-dev": "test-dev testdev test_dev",
    "ori": "ori",
    "rep": "rep",
}
SPLIT_NAMES = {name: split for split, names in _SPLIT_SPELLINGS.items() for name in names.split()}


def check_columns(columns: Columns | None) -> dict[str, str]:
    """A user's mapping of fields to columns, with "answer" and "image" taken for the fields' full names."""
    full_names = {"answer": "answers", "image": "image_id"}
    checked = {full_names.get(key, key): name for key, name in (columns or {}).items()}
    require_known("field for --column", COLUMN_NAMES, *checked)
    return checked


class Fields(NamedTuple):
    """What is looked for in a table."""

    named: Columns = {}  # The column of a field. An empty name means none.
    usual: Mapping[str, str] = COLUMN_NAMES
    needed: tuple[str, ...] = ("question", "image_id")
    bare: str | None = None  # The field of a JSON value that stands where an object would.

    def match(self, names: Iterable[str]) -> dict[str, list[str]]:
        """For each field that a table has, the columns that could hold it, best first."""
        spelled: dict[str, list[str]] = {}
        for name in names:
            spelled.setdefault(plain_name(name), []).append(name)
        taken = set(map(plain_name, self.named.values()))
        found = {}
        for key, usual in self.usual.items():
            if key in self.named:
                wanted = [plain_name(self.named[key])]
            else:
                wanted = [one for one in map(plain_name, usual.split()) if one not in taken]
            matching = [name for one in wanted if one for name in spelled.get(one, ())]
            if matching:
                found[key] = list(dict.fromkeys(matching))
        return found

    def fits(self, names: Iterable[str]) -> bool:
        """Whether `names` are a whole header, and not a title that holds one known word."""
        found = self.match(names)
        return len(found) > 1 and all(key in found for key in self.needed)


def tokens_of(name: str) -> list[str]:
    return re.findall(r"test[-_]?dev|[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def split_in(name: str) -> str | None:
    """The one split that a name such as `val2014`, `TestSet` or `vqa_train_questions` gives."""
    tokens = {re.sub(r"(?<=.)(set|data|split)$", "", token) for token in tokens_of(name)}
    if "valrep" in tokens:
        return "rep"
    splits = {SPLIT_NAMES[token] for token in tokens if token in SPLIT_NAMES}
    if tokens & {TRAINVAL, "trainvalid", "traindev"} or splits == {"train", "validation"}:
        return TRAINVAL
    without_eval = tokens - {"eval", "evaluation"}
    if len(splits) > 1 and without_eval != tokens:  # `eval_test` is the test.
        return split_in(" ".join(without_eval))
    return splits.pop() if len(splits) == 1 else None
