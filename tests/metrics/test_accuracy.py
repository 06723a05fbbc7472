import json

import evaluate
import pytest
from hypothesis import given
from hypothesis import strategies as st

from updn import UpdnError
from updn.data.vocabulary import SoftTargets, answer_vocabulary
from updn.metrics import METRIC_PATH, VqaAccuracy, normalize_answer, question_accuracy, vqa_accuracy
from updn.metrics.accuracy import References, told_answer_types
from updn.metrics.normalization import WORDS, fold_answer, tidy


@pytest.mark.parametrize("name", ["edge-cases", "model-predictions"])
def test_equals_the_official_evaluator(name, real_data):
    cases = [json.loads(line) for line in (real_data / "scoring" / f"{name}.jsonl").read_text().splitlines()]
    scores = References([case["answers"] for case in cases]).score([case["prediction"] for case in cases])
    assert (100 * scores).tolist() == pytest.approx([case["accuracy"] for case in cases], abs=1e-6)
    if name == "model-predictions":
        columns = ([case[key] for case in cases] for key in ("prediction", "answers", "answer_type", "question_type"))
        result = vqa_accuracy(*columns)
        assert round(result["accuracy"], 2) == 45.28
        for key in "answer_type", "question_type":
            for kind, value in result[f"by_{key}"].items():
                official = [case["accuracy"] for case in cases if case[key] == kind]
                assert value == pytest.approx(sum(official) / len(official))


def test_word_table_equals_the_official_one(real_data):
    tables = json.loads((real_data / "scoring" / "normalisation-tables.json").read_text())
    official = tables["contractions"] | tables["numbers"] | dict.fromkeys(tables["articles"], "")
    assert {word: to for word, to in official.items() if word != to and word == word.lower()} == WORDS


@pytest.mark.parametrize(("matches", "expected"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1), (9, 1)])
def test_ten_references(matches, expected):
    assert question_accuracy("The Two.", ["2"] * matches + ["cat"] * (10 - matches)) == pytest.approx(expected)


def test_unanimous_references_are_not_normalised_and_few_are():
    assert question_accuracy("t shirt", ["t-shirt"] * 10) == 0
    assert question_accuracy("t shirt", ["t-shirt"] * 3) == 1
    assert vqa_accuracy(["a"], [["a"]])["rule"] == "any-match"
    assert vqa_accuracy(["a", "a"], [["a"], ["a"] * 4])["rule"] == "mixed"


ANSWER = st.sampled_from(
    ["2", "two", "Two.", " 2\n", "t-shirt", "t shirt", "1,000", "1000", "the", "", "dont", "don't"]
)


@given(
    st.lists(st.tuples(ANSWER, st.lists(ANSWER | st.text(max_size=3), min_size=1, max_size=12)), min_size=1, max_size=8)
)
def test_arrays_equal_the_definition(cases):
    def plainly(prediction, references):
        if len(references) < 4:
            return float(fold_answer(prediction) in map(fold_answer, references))
        clean = tidy if len(set(map(tidy, references))) == 1 else normalize_answer
        hits = [clean(reference) == clean(prediction) for reference in references]
        return sum(min(1, (sum(hits) - hit) / 3) for hit in hits) / len(hits)

    predictions, references = zip(*cases, strict=True)
    assert References(list(references)).score(predictions).tolist() == pytest.approx([plainly(*case) for case in cases])


def test_vocabulary_groups_spellings_and_targets_are_accuracies():
    references = References([["t-shirt"] * 10, ["T shirt"] * 2 + ["t-shirt"] + ["two"] * 7, ["2"] * 9 + ["rare"]])
    answers = answer_vocabulary(references)
    assert answers == ["2", "t-shirt"] and answer_vocabulary(references, min_count=2) == ["2"]
    targets = SoftTargets(references, answers)
    assert sorted(zip(targets.question, targets.answer, targets.score.astype(float).round(2), strict=True)) == [
        (0, 1, 1), (1, 0, 1), (1, 1, 0.9), (2, 0, 1)
    ]  # fmt: skip


def test_answer_types_come_from_the_answers():
    answers = [["Yes"], ["no", "no", "maybe"], ["three"], ["2.5"], ["none"], ["2 dogs"]]
    assert told_answer_types(answers).to_pylist() == ["yes/no", "yes/no", "number", "number", "other", "other"]


@pytest.mark.parametrize("load", [VqaAccuracy, lambda: evaluate.load(METRIC_PATH)])
def test_the_evaluate_module_wraps_the_scorer(load):
    metric, inputs = load(), {"predictions": ["two", "no"], "references": [["2"] * 2 + ["3"] * 8, ["no"] * 10]}
    assert metric.compute(**inputs, question_types=["a", "b"]) == vqa_accuracy(**inputs, question_types=["a", "b"])
    metric.add(prediction="no", reference=["no"])
    metric.add_batch(**inputs)
    assert metric.compute()["accuracy"] == pytest.approx(260 / 3)
    for predictions, references in [(["a"], ["abc"]), ([1], [["1"]]), (["a"], [[]]), (["a"], [[None]]), (["a"], [])]:
        with pytest.raises(UpdnError):
            metric.compute(predictions=predictions, references=references)
