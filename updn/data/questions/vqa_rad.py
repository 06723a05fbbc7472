"""Read VQA-RAD (Lau et al. 2018) as published."""

from collections.abc import Iterator
from typing import Any

from updn.data.questions.columns import Records


def is_vqa_rad(record: Any) -> bool:
    return isinstance(record, dict) and {"phrase_type", "qid_linked_id", "question_relation"} <= record.keys()


def vqa_rad_records(records: Records) -> Iterator[tuple[str, Any]]:
    """Its records under the usual column names. Its own question and answer types are not VQA's."""
    for where, record in records:
        if is_vqa_rad(record):
            phrasing = str(record["phrase_type"]).strip().lower()
            same_meaning = str(record["question_relation"]).strip().lower() == "strict agreement"
            record = {name: record.get(name) for name in ("qid", "image_name", "question", "answer")} | {
                "split": "test" if phrasing.startswith("test") else "train",
                "group": record["qid_linked_id"] if same_meaning else None,
                "is_rephrasing": same_meaning and not phrasing.endswith("freeform"),
            }
        yield where, record
