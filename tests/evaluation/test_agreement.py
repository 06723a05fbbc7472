"""Every command gives the same figures for the same answers, without the questions that a rule leaves out."""

import json
import re

import pytest
from helpers import color_of, write_jsonl

import updn
from updn import UpdnError


def read(path):
    return json.loads(path.read_text("utf-8"))


@pytest.fixture(scope="module")
def difficult(tmp_path_factory, options):
    """A run on A-OKVQA's layout. Each photo has an easy question, and two difficult ones that no model gets right."""
    root = tmp_path_factory.mktemp("difficult")
    for split, images in ("train", range(60)), ("val", range(60, 80)):
        rows = []
        for image in images:
            asked = [("What color is the cup?", color_of(image), False)]
            asked += [(text, f"unclear {image}", True) for text in ("What color is the cup?", "Who made the cup?")]
            for question, answer, hard in asked:
                row = {"question_id": len(rows), "image_id": image, "question": question}
                rows.append(row | {"direct_answers": [answer] * 10, "difficult_direct_answer": hard})
        write_jsonl(root / "data" / f"{split}.jsonl", rows)
    plan = options | {"data": str(root / "data"), "epochs": 12, "holdout": 0.3, "variants": ["gat"], "seeds": [0]}
    summary = updn.run_study(plan, root / "study")
    return root / "study" / summary["results"][0]["runs"][0], root / "data"


def test_a_runs_probes_verdict_and_curve_leave_out_what_the_rule_does(difficult):
    run, _ = difficult
    record, probes = read(run / "results.json"), read(run / "private" / "probes.json")
    for name, result in record["splits"].items():
        probed = probes["splits"][name]
        low, high = probed["intervals"]["accuracy"]
        assert result["left_out"] == 2 * result["count"] and 70 < low <= result["accuracy"] <= high
        assert probed["question_type_only"]["accuracy"] + probed["question_type_only"]["gap"] == result["accuracy"]
        assert probed["keyword_similarity"]["count"] == result["count"]
    holdout, verdict = record["splits"]["holdout"], record["verdict"]
    assert read(run / "private" / "curve.json")[-1]["holdout_accuracy"] == pytest.approx(holdout["accuracy"])
    for lead, baseline in ("over_prior", holdout["controls"]["prior"]), ("over_swapped", holdout["swapped_images"]):
        assert verdict[lead]["difference"] == pytest.approx(holdout["accuracy"] - baseline["accuracy"])


def test_confidence_is_fitted_without_the_questions_that_are_left_out(difficult, options):
    result = updn.evaluate(*difficult, options["features"])
    assert result["accuracy"] == 100 and result["coverage"][-1]["min_confidence"] > 0.85


def test_train_evaluate_and_score_agree(difficult, options):
    run, data = difficult
    trained = read(run / "results.json")["splits"]
    evaluated = updn.evaluate(run, data, options["features"], "holdout", probes=True)
    assert all(evaluated[key] == value for key, value in trained["holdout"].items() if key in evaluated)
    assert {"swapped_images", "controls", "left_out"} <= evaluated.keys() & trained["holdout"].keys()
    answers = run / "private" / "predictions" / "validation.json"
    scored, evaluated = updn.score(answers, data), updn.evaluate(run, data, options["features"], probes=True)
    assert scored["intervals"] == evaluated["intervals"]
    assert scored["intervals"] == read(run / "private" / "probes.json")["splits"]["validation"]["intervals"]


def test_a_report_leaves_them_out_too(difficult, world, tmp_path):
    run, _ = difficult
    result = read(run / "results.json")["splits"]["validation"]
    page = updn.write_report(run, tmp_path / "report.html", world.photos).read_text("utf-8")
    lead = result["accuracy"] - result["controls"]["prior"]["accuracy"]
    assert f"it is {lead:+.1f} points on the validation" in page
    assert "What color is the cup" in page and "Who made the cup" not in page


def test_head_and_tail_do_not_depend_on_the_models_question_types(options, tmp_path):
    """Training knows "what color is the" as one type. On its own, the test file has two others."""
    test = [("What color has the cup?", "red" if n % 5 else "blue") for n in range(20)]
    test += [("What color may the hat be?", ["red", "green", "blue", "green"][n % 4]) for n in range(20)]
    rows = [{"question_id": n, "image_id": n, "question": q, "answer": a} for n, (q, a) in enumerate(test)]
    data = write_jsonl(tmp_path / "extra_test.jsonl", rows)
    record = updn.train(**options, eval_data=[data], output=tmp_path / "run")
    evaluated = updn.evaluate(tmp_path / "run", data, options["features"], predictions=tmp_path / "answers.json")
    scored = updn.score(tmp_path / "answers.json", data)
    assert (scored["slices"]["head"]["count"], scored["slices"]["tail"]["count"]) == (16, 4)
    assert scored["slices"] == evaluated["slices"] == record["splits"]["extra_test-test"]["slices"]


def test_compare_takes_columns_and_skips_bad_rows(tmp_path, cli):
    (tmp_path / "test.csv").write_text("Bild,Frage,answer\n1.jpg,Was?,a\n2.jpg,Wer?,b\n3.jpg,,c\n")
    for name, second in ("right", "b"), ("half", "x"):
        (tmp_path / f"{name}.csv").write_text(f"Bild,Frage,prediction\n2.jpg,Wer?,{second}\n1.jpg,Was?,a\n")
    files = [tmp_path / "half.csv", tmp_path / "right.csv"]
    command = "compare", *files, "--data", tmp_path / "test.csv", "--column", "image=Bild", "--column", "question=Frage"
    assert "Pass --skip-bad" in cli(*command, fails=True)
    found = json.loads(cli(*command, "--skip-bad", "--json"))
    assert [model["accuracy"] for model in found["models"]] == [50, 100]


def test_a_rule_that_leaves_nothing_to_score_is_refused_before_training(options, difficult, tmp_path):
    rows = [json.loads(line) for line in (difficult[1] / "val.jsonl").read_text().splitlines()]
    hard = write_jsonl(tmp_path / "test.jsonl", [row for row in rows if row["difficult_direct_answer"]])
    with pytest.raises(UpdnError, match=re.escape("leaves out every question of the test-test split")):
        updn.train(**options, eval_data=[hard], output=tmp_path / "run")
    assert not (tmp_path / "run").exists()
