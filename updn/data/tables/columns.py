"""Recognise a table's columns by their names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from updn.errors import UpdnError, unknown
from updn.metrics.rules import plain_name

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


def check_columns(columns: Mapping[str, str]) -> dict[str, str]:
    """A user's mapping of fields to columns, with "answer" and "image" taken for the fields' full names."""
    full = {{"answer": "answers", "image": "image_id"}.get(key, key): name for key, name in columns.items()}
    for key in full:
        if key not in COLUMN_NAMES:
            raise unknown("field for --column", key, COLUMN_NAMES)
    return full


@dataclass(frozen=True)
class Fields:
    """What is looked for in a table."""

    named: Mapping[str, str] = field(default_factory=dict)  # The column of a field. An empty name means none.
    usual: Mapping[str, str] = field(default_factory=lambda: COLUMN_NAMES)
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
            wanted = [one for one in map(plain_name, usual.split()) if one not in taken]
            wanted = [plain_name(self.named[key])] if key in self.named else wanted
            if matching := [name for one in wanted if one for name in spelled.get(one, ())]:
                found[key] = list(dict.fromkeys(matching))
        return found

    def fits(self, names: Iterable[str]) -> bool:
        """Whether `names` are a whole header, and not a title that holds one known word."""
        found = self.match(names)
        return len(found) > 1 and all(key in found for key in self.needed)

    def require(self, names: Iterable[str], where: str, keys: Iterable[str] | None = None) -> dict[str, list[str]]:
        """`match`, refusing a table that lacks one of `keys`: by default, the needed fields and the named ones."""
        names = list(names)
        found, listed = self.match(names), ", ".join(name[:40] for name in names[:30]) or "no columns"
        for key in (*self.needed, *filter(self.named.get, self.named)) if keys is None else keys:
            if key not in found:
                wanted = f"column {self.named[key]!r}" if key in self.named else f"{key} column"
                raise UpdnError(f"{where}: no {wanted} among {listed}. Name it with --column {key}=NAME.")
        return found
