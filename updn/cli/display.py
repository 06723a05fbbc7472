"""Results as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from updn.metrics.results import ANSWER_TYPES, CONTROLS, FEW
from updn.metrics.rules import MEANINGS
from updn.text import COCO_MARK, COCO_NOTE

Figures = Mapping[str, Any]  # A `SplitResult`, with whatever a command adds to it.

_LOW_REACH = 90  # Percent. Above it, the model's list of answers is not what holds it back.
_COUNTS = {
    "cut": "cut short for the model",
    "with_unknown_words": "with a word that the model does not know",
    "left_out": "left out by the scoring rule",
    "skipped": "left out as bad",
}


def table(rows: Sequence[Sequence[object]], header: Sequence[str], digits: int = 1) -> str:
    from tabulate import tabulate

    return tabulate(rows, header, floatfmt=f".{digits}f", intfmt=",", preserve_whitespace=True)


def _accuracies(title: str, rows: Sequence[tuple[str, Figures]]) -> str:
    """Accuracy overall and by answer type. A figure from few questions has their number beside it."""
    from tabulate import tabulate

    columns = [
        [label for label, _ in rows],
        [f"{figures['count']:,}" if "count" in figures else "" for _, figures in rows],
        [f"{figures['accuracy']:.1f}" for _, figures in rows],
    ]
    for kind in ANSWER_TYPES:
        values = [figures["by_answer_type"].get(kind) for _, figures in rows]
        counts = [figures.get("count_by_answer_type", {}).get(kind, FEW) for _, figures in rows]
        notes = [f" (n={count})" * (count < FEW) for count in counts]
        cells = zip(values, notes, strict=True)
        columns.append(["" if one is None else f"{one:.1f}{note:{max(map(len, notes))}}" for one, note in cells])
    header, sides = [title, "questions", "overall", *ANSWER_TYPES], ["left", *["right"] * 5]
    return tabulate(zip(*columns, strict=True), header, colalign=sides, disable_numparse=True, preserve_whitespace=True)


def scores(splits: Mapping[str, Figures], all_slices: bool = False) -> str:
    """Each split's accuracy, over that of its controls and slices. Those by a column's values need `all_slices`."""
    rows, notes = [], []
    for name, figures in splits.items():
        rows.append((name + COCO_MARK * figures.get("coco_pretrained", False), figures))
        others = {CONTROLS[control]: values for control, values in figures.get("controls", {}).items()}
        others |= {"swapped images": figures["swapped_images"]} if "swapped_images" in figures else {}
        counts = {"count_by_answer_type": figures.get("count_by_answer_type", {})}
        rows += [(f"  {label}", counts | values) for label, values in others.items()]
        slices = figures.get("slices", {}).items()
        rows += [(f"  slice {label}", values) for label, values in slices if all_slices or "=" not in label]
        notes += [f"{name}: {note}" for note in _notes(figures)]
    lines = [_accuracies("accuracy, %", rows) if rows else "No split was scored.", *notes]
    for rule, meaning in MEANINGS.items():
        if rule != "official" and (names := [name for name, figures in splits.items() if figures["rule"] == rule]):
            lines.append(f"Scoring rule for {', '.join(names)}: {rule} ({meaning}).")
    if any(figures.get("coco_pretrained") for figures in splits.values()):
        lines.append(f"{COCO_MARK} {COCO_NOTE}")
    return "\n".join(lines)


def _notes(figures: Figures) -> list[str]:
    """What a reader must know to read a split's accuracy rightly."""
    notes = []
    if len(benchmark := figures.get("benchmark", {})) > 1:
        notes.append(", ".join(f"{name} {value:.2f}" for name, value in benchmark.items()) + ".")
    if figures.get("normalized_accuracy", 0) >= figures["accuracy"] + 0.1:
        notes.append(
            f"{figures['normalized_accuracy']:.1f} with all answers normalised. "
            "The rule compares some as they are spelled, capitals included."
        )
    if figures.get("reachable", 100) < _LOW_REACH:
        notes.append(f"at most {figures['reachable']:.1f} is reachable with the answers that the model can give.")
    for key, what in _COUNTS.items():
        if count := figures.get(key):
            notes.append(f"{count:,} question{'s' * (count > 1)} {what}.")
    if count := figures.get("extra_predictions"):
        notes.append(f"{count:,} extra prediction{'s' * (count > 1)}, for questions that it does not have.")
    return notes


def entry(figures: Figures) -> str:
    """One split, with whichever probes it has."""
    if "accuracy" not in figures:
        return f"The {figures['split']} split has no answers, so there is no accuracy."
    lines = [scores({figures["split"]: figures}, all_slices=True)]
    if "intervals" in figures:
        lines.append("95% interval of the overall accuracy: {:.1f} to {:.1f}".format(*figures["intervals"]["accuracy"]))
    if (alone := figures.get("question_type_only")) and alone["percent_acc"] is not None:
        lines.append("Question type alone: {accuracy:.1f} (% Acc {percent_acc:.1f}, Δ Gap {gap:.1f})".format(**alone))
    if (keywords := figures.get("keyword_similarity")) and keywords["count"]:
        lines.append("Similarity to keywords: {mean:.2f} ({without_keywords:,} questions have none)".format(**keywords))
    if rephrased := figures.get("rephrasings"):
        lines += ["", _accuracies("rephrasings", [(side, rephrased[side]) for side in ("ori", "rep")])]
        lines.append("Words in a question: ori {ori[mean_length]:.1f}, rep {rep[mean_length]:.1f}".format(**rephrased))
        lines.append("Consensus: " + ", ".join(f"CS({k}) {value:.1f}" for k, value in rephrased["consensus"].items()))
        if "similarity" in rephrased:
            lines.append(f"Similarity to rephrasings: {rephrased['similarity']['mean']:.2f}")
    return "\n".join(lines)


def variants(rows: Sequence[Mapping[str, Any]]) -> str:
    cells = [
        [
            row["name"] + COCO_MARK * row["coco_pretrained"],
            row["description"],
            *(row[count] / 1e6 for count in ("parameters", "encoder_parameters")),
            "; ".join(
                f"{paper[0].upper()} {','.join(map(str, numbers))}" for paper, numbers in row["paper_tables"].items()
            ),
            *map(row["paper_figures"].get, ("vqa-cp-v2", "vqav2", "ori", "rep")),
        ]
        for row in rows
    ]
    header = ["name", "description", "total, M", "encoder, M", "tables", "VQA-CP", "VQAv2", "ORI", "REP"]
    return (
        f"{table(cells, header, digits=2)}\n\n"
        "The four accuracies are the papers' own (Q: question encoders, R: rephrasings), not measured here.\n"
        "Parameters are for 2048-d features, 3,000 answers and 20,000 words; the encoder's leave out GloVe.\n"
        f"{COCO_MARK} {COCO_NOTE}"
    )


def split_report(report: Mapping[str, Any]) -> str:
    labels = {
        "prior_distance": "distance between train and test priors",
        "prior_accuracy_train": "accuracy of the training prior on train",
        "prior_accuracy_test": "accuracy of the training prior on test",
        "answers_covered": "test answers seen in training",
        "words_covered": "test words seen in training",
    }
    rows = [[label, report[name], report["random_split"][name]] for name, label in labels.items()]
    sizes = f"{report['train']:,} train and {report['test']:,} test questions."
    return f"{sizes}\n{table(rows, ['%', 'this split', 'a random split'])}"
