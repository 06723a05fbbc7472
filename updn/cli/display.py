"""Results as text for a terminal."""

from typing import Any

from updn.text import COCO_MARK, COCO_NOTE

_TYPES = ("yes/no", "number", "other")


def table(rows: list[list[Any]], header: list[str], digits: int = 1) -> str:
    from tabulate import tabulate

    return tabulate(rows, header, floatfmt=f".{digits}f", intfmt=",", preserve_whitespace=True)


def _row(label: str, figures: dict[str, Any]) -> list[Any]:
    return [label, figures.get("count"), figures["accuracy"], *map(figures["by_answer_type"].get, _TYPES)]


def scores(splits: dict[str, dict[str, Any]]) -> str:
    """Each split's accuracy, over that of its controls."""
    rows = []
    for name, figures in splits.items():
        rows.append(_row(name + COCO_MARK * figures.get("coco_pretrained", False), figures))
        others = figures.get("controls", {}) | {name: figures[name] for name in ["swapped_images"] if name in figures}
        rows += [_row(f"  {control.replace('_', ' ')}", values) for control, values in others.items()]
    lines = [table(rows, ["accuracy, %", "questions", "overall", *_TYPES]) if rows else "No split was scored."]
    for rule, meaning in (
        ("any-match", "any reference counts in full"),
        ("soft-scores", "the file's own scores count"),
        ("mixed", "it differs by question"),
    ):
        if names := [name for name, figures in splits.items() if figures["rule"] == rule]:
            lines.append(f"Scoring rule for {', '.join(names)}: {rule} ({meaning}).")
    if any(figures.get("coco_pretrained") for figures in splits.values()):
        lines.append(f"{COCO_MARK} {COCO_NOTE}")
    return "\n".join(lines)


def entry(figures: dict[str, Any]) -> str:
    """One split, with whichever probes it has."""
    if "accuracy" not in figures:
        return f"The {figures['split']} split has no answers, so there is no accuracy."
    lines = [scores({figures["split"]: figures})]
    if "intervals" in figures:
        lines.append("95% interval of the overall accuracy: {:.1f} to {:.1f}".format(*figures["intervals"]["accuracy"]))
    if (alone := figures.get("question_type_only")) and alone["percent_acc"] is not None:
        lines.append("Question type alone: {accuracy:.1f} (% Acc {percent_acc:.1f}, Δ Gap {gap:.1f})".format(**alone))
    if (keywords := figures.get("keyword_similarity")) and keywords["count"]:
        lines.append("Similarity to keywords: {mean:.2f} ({without_keywords:,} questions have none)".format(**keywords))
    if rephrased := figures.get("rephrasings"):
        rows = [[*_row(side, rephrased[side]), rephrased[side]["mean_length"]] for side in ("ori", "rep")]
        lines += ["", table(rows, ["rephrasings", "questions", "overall", *_TYPES, "words"])]
        lines.append("Consensus: " + ", ".join(f"CS({k}) {value:.1f}" for k, value in rephrased["consensus"].items()))
        if "similarity" in rephrased:
            lines.append(f"Similarity to rephrasings: {rephrased['similarity']['mean']:.2f}")
    return "\n".join(lines)


def variants(rows: list[dict[str, Any]]) -> str:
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


def split_report(report: dict[str, Any]) -> str:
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
