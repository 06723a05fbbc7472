"""The usual names of splits."""

import re

TRAINVAL = "trainval"  # Training and validation together. It is `train` where there is no other.

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "validate", "valid", "val", "dev", "eval", "evaluation"], "validation"),
    **dict.fromkeys(["minival", "nominival"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["test-dev", "testdev", "test_dev"], "test-dev"),
    "ori": "ori",
    "rep": "rep",
}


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
    if len(splits) > 1 and (plain := tokens - {"eval", "evaluation"}) != tokens:  # `eval_test` is the test.
        return split_in(" ".join(plain))
    return splits.pop() if len(splits) == 1 else None
