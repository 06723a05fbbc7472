"""Each command's result as text for a terminal. Those that `parser.py` names also get the command's options."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from updn.metrics.results import ANSWER_TYPES, BASELINES, shown_count
from updn.metrics.rules import MEANINGS
from updn.text import COCO_MARK, COCO_NOTE
from updn.text_tables import Table, cells

Json = Mapping[str, Any]

_COCO_LINE = f"{COCO_MARK} {COCO_NOTE}"
_LOW_REACH = 90  # Percent. Above it, the model's list of answers is not what holds it back.
_COUNTS = {
    "cut": "question{s} cut short for the model",
    "with_unknown_words": "question{s} with a word that the model does not know",
    "left_out": "question{s} left out by the scoring rule",
    "skipped": "question{s} left out as bad",
    "without_image": "question{s} left out for a missing or unreadable photo",
    "extra_predictions": "extra prediction{s}, for questions that it does not have",
}
_SHIFT = {
    "prior_distance": "distance between train and test priors",
    "prior_accuracy_train": "accuracy of the training prior on train",
    "prior_accuracy_test": "accuracy of the training prior on test",
    "answers_covered": "test answers seen in training",
    "words_covered": "test words seen in training",
}


def _marked(name: str, figures: Json) -> str:
    return name + COCO_MARK if figures.get("coco_pretrained") else name


def _accuracies(title: str, rows: Sequence[tuple[str, Json]]) -> str:
    """Accuracy overall and by answer type. A figure from few questions has their number beside it."""
    table = [cells(label, figures.get("count"), figures["accuracy"]) for label, figures in rows]
    for kind in ANSWER_TYPES:
        notes = [shown_count(figures["count_by_answer_type"].get(kind)) for _, figures in rows]
        for row, (_, figures), note in zip(table, rows, notes, strict=True):
            value = figures["by_answer_type"].get(kind)
            row.append("" if value is None else f"{value:.1f}{note:{max(map(len, notes))}}")
    return Table([title, "questions", "overall", *ANSWER_TYPES], table).as_text()


def scores(splits: Mapping[str, Json], all_slices: bool = False) -> str:
    """Each split's accuracy, over that of its baselines and slices. Those by a column's values need `all_slices`."""
    rows = []
    notes = []
    for name, figures in splits.items():
        rows.append((_marked(name, figures), figures))
        others = {BASELINES[baseline]: values for baseline, values in figures.get("controls", {}).items()}
        if "swapped_images" in figures:
            others["swapped images"] = figures["swapped_images"]
        counts = {"count_by_answer_type": figures["count_by_answer_type"]}
        rows += [(f"  {label}", counts | values) for label, values in others.items()]
        slices = figures.get("slices", {}).items()
        rows += [(f"  slice {label}", values) for label, values in slices if all_slices or "=" not in label]
        notes += [f"{name}: {note}" for note in _notes(figures)]
    lines = [_accuracies("accuracy, %", rows) if rows else "No split was scored.", *notes]
    for rule, meaning in MEANINGS.items():
        names = [name for name, figures in splits.items() if figures["rule"] == rule]
        if names and rule != "official":
            lines.append(f"Scoring rule for {', '.join(names)}: {rule} ({meaning}).")
    if any(figures.get("coco_pretrained") for figures in splits.values()):
        lines.append(_COCO_LINE)
    return "\n".join(lines)


def _notes(figures: Json) -> list[str]:
    """What a reader must know to read a split's accuracy rightly."""
    notes = []
    if len(figures.get("benchmark", {})) > 1:
        notes.append(", ".join(f"{name} {value:.2f}" for name, value in figures["benchmark"].items()) + ".")
    if figures.get("normalized_accuracy", 0) >= figures["accuracy"] + 0.1:
        notes.append(
            f"{figures['normalized_accuracy']:.1f} with all answers normalised. "
            "The rule compares some as they are spelled, capitals included."
        )
    if figures.get("reachable", 100) < _LOW_REACH:
        notes.append(f"at most {figures['reachable']:.1f} is reachable with the answers that the model can give.")
    if "limited_from" in figures:
        notes.append(f"only the start of its {figures['limited_from']:,} questions was used (--limit).")
    for key, what in _COUNTS.items():
        if count := figures.get(key):
            notes.append(f"{count:,} {what.format(s='s' if count > 1 else '')}.")
    return notes


def result(figures: Json, _: Json) -> str:
    """One split, with whichever probes and figures of confidence it has."""
    if "accuracy" not in figures:
        return f"The {figures['split']} split has no answers, so there is no accuracy."
    lines = [scores({figures["split"]: figures}, all_slices=True)]
    if "intervals" in figures:
        lines.append("95% interval of the overall accuracy: {:.1f} to {:.1f}".format(*figures["intervals"]["accuracy"]))
    alone = figures.get("question_type_only", {})
    if alone.get("percent_acc") is not None:
        lines.append("Question type alone: {accuracy:.1f} (% Acc {percent_acc:.1f}, Δ Gap {gap:.1f})".format(**alone))
    keywords = figures.get("keyword_similarity", {})
    if keywords.get("count"):
        lines.append("Similarity to keywords: {mean:.2f} ({without_keywords:,} questions have none)".format(**keywords))
    if rephrased := figures.get("rephrasings"):
        lines += ["", _accuracies("rephrasings", [(side, rephrased[side]) for side in ("ori", "rep")])]
        lines.append("Words in a question: ori {ori[mean_length]:.1f}, rep {rep[mean_length]:.1f}".format(**rephrased))
        lines.append("Consensus: " + ", ".join(f"CS({k}) {value:.1f}" for k, value in rephrased["consensus"].items()))
        if "similarity" in rephrased:
            lines.append(f"Similarity to rephrasings: {rephrased['similarity']['mean']:.2f}")
    if "calibration" in figures:
        rows = [cells(*point.values(), digits=2) for point in figures["coverage"]]
        lines += ["", Table(["confidence from", "coverage, %", "accuracy, %"], rows).as_text(left=0)]
        kind = "calibrated" if figures["calibration"]["calibrated"] else "uncalibrated"
        lines.append(f"Expected calibration error: {figures['calibration']['ece']:.3f} ({kind} scores)")
        answered = figures["answered"]
        line = "Abstaining below {min_confidence:g}, it answers {coverage:.1f}% of the questions".format(**answered)
        lines.append(line + ("." if answered["accuracy"] is None else f", and scores {answered['accuracy']:.1f}."))
    return "\n".join(lines)


def training(record: Json, _: Json) -> str:
    from updn.evaluation.verdict import verdict_sentence

    text = scores(record["splits"])
    return f"{text}\n{verdict_sentence(record['verdict'])}" if record["verdict"] else text


def replies(found: Sequence[Json], _: Json) -> str:
    blocks = []
    for reply in found:
        lines = [reply["question"], *("{score:.2f}  {answer}".format(**one) for one in reply["answers"])]
        if reply["abstain"]:
            lines.append("Abstain: don't rely on this answer.")
        blocks.append("\n  ".join(filter(None, [*lines, reply["note"]])))
    if not found[0]["calibrated"]:
        blocks.append("These scores are uncalibrated: they are not the chance of being right.")
    return "\n\n".join(blocks)


def comparison(found: Json, _: Json) -> str:
    models = found["models"]
    rows = [cells(_marked(model["name"], model), model["seeds"], model["accuracy"]) for model in models]
    parts = [Table([f"{found['split']}, {found['count']:,} questions", "seeds", "accuracy, %"], rows).as_text()]
    parts += map(_pair, found["pairs"])
    if any(model["seeds"] == 1 for model in models):
        parts.append("For a model with one seed, the interval leaves out the luck of training.")
    if any(model["coco_pretrained"] for model in models):
        parts.append(_COCO_LINE)
    return "\n\n".join(parts)


def _pair(pair: Json) -> str:
    rows = []
    for name, part in [("overall", pair), *pair["by_answer_type"].items(), *pair["slices"].items()]:
        clear = "yes" if part["low"] * part["high"] > 0 else ""
        rows.append(cells(name, part["count"], part["difference"], part["low"], part["high"], clear))
    header = ["", "questions", "points", "95% from", "to", "beyond noise"]
    lines = [f"{pair['b']} minus {pair['a']}", Table(header, rows).as_text()]
    for winner, loser in ("b", "a"), ("a", "b"):
        lines.append(f"Only {pair[winner]} is right on {len(pair[f'only_{winner}']):,} questions.")
        examples = [one for one in pair["examples"] if one["right"] == winner]
        lines += [f"  {one['question_id']}: {one['question']} {one[winner]}, not {one[loser]}" for one in examples]
    return "\n".join(lines)


def study(summary: Json, options: Json) -> str:
    if runs := summary.get("planned"):
        counts = ", ".join(f"{count:,} {state}" for state, count in Counter(run["state"] for run in runs).items())
        table = Table(list(runs[0]), [list(map(str, run.values())) for run in runs]).as_text(left=5)
        return f"{table}\n\n{len(runs):,} runs: {counts}."
    if "files" not in summary:
        return ""
    path = Path(options["output"]).expanduser() / f"{summary['study']}.md"
    return f"{path.read_text('utf-8')}\nSaved as {path}, .json, .csv and .tex."


def written(path: Path, _: Json) -> str:
    return f"Wrote {path}"


def pushed(repositories: Mapping[str, list[str]], options: Json) -> str:
    verb = "Would upload" if options.get("dry_run") else "Uploaded"
    return "\n".join("\n  ".join([f"{verb} to {name}:", *files]) for name, files in repositories.items())


def demo(found: Json, _: Json) -> str:
    rows = [cells(name, scores["holdout"], scores["test"]) for name, scores in found["accuracy"].items()]
    table = Table(["accuracy, %", "holdout (training priors)", "test (shifted priors)"], rows).as_text()
    ask = ["updn", "ask", str(found["runs"]["gat"]), str(found["images"] / "test-0.png"), "How many shapes are there?"]
    return f"{table}\n\n{found['note']}\nReport: {found['report']}\nTry: {shlex.join(ask)}"


def variants(found: Sequence[Json], _: Json) -> str:
    rows = []
    for variant in found:
        tables = [
            f"{paper[0].upper()} {','.join(map(str, numbers))}" for paper, numbers in variant["paper_tables"].items()
        ]
        names = _marked(variant["name"], variant), variant["description"], "; ".join(tables)
        sizes = variant["parameters"] / 1e6, variant["encoder_parameters"] / 1e6
        rows.append(
            cells(*names, *sizes, *map(variant["paper_figures"].get, ("vqa-cp-v2", "vqav2", "ori", "rep")), digits=2)
        )
    header = ["name", "description", "tables", "total, M", "encoder, M", "VQA-CP", "VQAv2", "ORI", "REP"]
    return (
        f"{Table(header, rows).as_text(left=3)}\n\n"
        "The four accuracies are the papers' own (Q: question encoders, R: rephrasings), not measured here.\n"
        "Parameters are for 2048-d features, 3,000 answers and 20,000 words; the encoder's leave out GloVe.\n"
        f"{_COCO_LINE}"
    )


def split_report(report: Json, _: Json) -> str:
    rows = [cells(label, float(report[name]), float(report["random_split"][name])) for name, label in _SHIFT.items()]
    table = Table(["%", "this split", "a random split"], rows).as_text()
    return f"{report['train']:,} train and {report['test']:,} test questions.\n{table}"
