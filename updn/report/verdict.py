"""What a comparison shows, in a few sentences made from its figures."""

import statistics
from contextlib import suppress

from updn.errors import UpdnError
from updn.evaluation.pairing import shown_count
from updn.metrics.priors import control_accuracies
from updn.metrics.results import CONTROLS, Difference
from updn.outputs import read_json
from updn.studies.comparison import WORSE, Board
from updn.studies.tables import control_figure

Finding = tuple[str, str]  # A claim, and the figures behind it.


def verdict(board: Board) -> list[Finding]:
    if not board.ranked_by:
        return [("No split was scored.", "Train with a holdout or a test split to compare models.")]
    best, *rest = board.ranking
    figures = board.results[best]["figures"]
    splits = [split for split in board.ranked_by if split in figures]
    scores = " and ".join(f"{figures[s]['mean']:.1f}%{shown_count(figures[s].get('count'))} on the {s}" for s in splits)
    ranked = [name for name in rest if board.ranked_by[-1] in board.results[name]["figures"]]
    if ranked:
        second = board.results[ranked[0]]["figures"]
        by = WORSE if WORSE in figures and WORSE in second and len(splits) > 1 else board.ranked_by[-1]
        lead = figures[by]["mean"] - second[by]["mean"]
        claim = f"{board.marked(best)} {'is the best' if lead > 0 else 'ties for best'} of {len(ranked) + 1} models."
        measure = "By the worse of the two, it" if by == WORSE else f"On the {by}, it" if len(splits) > 1 else "It"
        findings = [(claim, f"It scores {scores}. {measure} leads {ranked[0]} by {lead:.1f} points.")]
    else:
        findings = [(f"{board.marked(best)} scores {scores or 'on other splits only'}.", "")]
    base = board.results[best]["base"]
    for other in dict.fromkeys([*rest[:1], *[base] * (base != best)]):
        findings += _against(board, best, other, other == base, splits)
    findings += [_guessing(board, best, splits), _photo(board, best, splits)] if splits else []
    if ranked and splits != board.ranked_by:
        findings.append(("It has no holdout figure.", "It is ranked by the test alone, which leaning can raise."))
    if board.results[best]["coco_pretrained"]:
        findings.append(
            ("It may have seen the test.", "Its weights were trained on COCO, so they can't be tested on it.")
        )
    if any(board.results[name]["trained"] and len(board.results[name]["seeds"]) == 1 for name in [best, *ranked[:1]]):
        findings.append(("One seed is weak evidence.", "Intervals from one run leave out the luck of training."))
    return findings


def _points(split: str, found: Difference) -> str:
    return "{difference:+z.1f} points on the {split} (95% interval {low:+z.1f} to {high:+z.1f})".format(
        split=split, **found
    )


def _standing(paired: dict[str, Difference], above: str, below: str, unclear: str) -> str:
    """The phrase that fits each split's interval, with the splits that it fits."""
    splits: dict[str, list[str]] = {}
    for split, one in paired.items():
        splits.setdefault(above if one["low"] > 0 else below if one["high"] < 0 else unclear, []).append(f"the {split}")
    return ", and ".join(f"{phrase} on {' and '.join(where)}" for phrase, where in splits.items())


def _against(board: Board, best: str, other: str, is_base: bool, splits: list[str]) -> list[Finding]:
    name = f"the base {board.marked(other)}" if is_base else board.marked(other)
    gains = {split: gain for split in splits if (gain := board.gain(best, other, split))}
    paired = {split: found for split in gains if (found := board.paired(best, other, split))}
    if not paired:
        text = ", and ".join(f"{gain['mean']:+z.1f} points on the {split}" for split, gain in gains.items())
        claim = f"Against {name}, the noise is unknown."
        return [(claim, f"It is {text}, but an interval needs the data and both models' answers.")] if gains else []
    standing = _standing(paired, "ahead beyond noise", "behind beyond noise", "within noise")
    claim = f"Against {name}, it is {standing}."
    return [(claim, f"The paired difference is {', and '.join(_points(*item) for item in paired.items())}.")]


def _guessing(board: Board, best: str, splits: list[str]) -> Finding:
    """Against the better of the prior and the coin toss. The inverse prior is no guess: it has to know the shift."""
    contender, parts, paired = board.contenders[best], [], {}
    for split in splits:
        known = {
            one: value for one in ("prior", "coin_toss") if (value := control_figure(board, one, split)) is not None
        }
        if not known:
            return "Whether it beats guessing can't be told.", "The data has no training split to take the priors from."
        control = max(known, key=known.__getitem__)
        gain = board.results[best]["figures"][split]["mean"] - known[control]
        text = f"{gain:+z.1f} points on the {split}"
        with suppress(UpdnError):
            questions, priors = contender.runs[0].questions[split], read_json(contender.runs[0].folder.priors)
            found = questions.difference(
                control_accuracies(questions.table["question_type"], questions.references, priors)[control],
                contender.scores(split),
            )
            text, paired[split] = _points(split, found), found
        parts.append(f"Against the {CONTROLS[control]}, it is {text}.")
    standing = _standing(paired, "beats guessing", "is worse than guessing", "does not clearly beat guessing")
    claim = f"It {standing}." if paired else "Without the data, its lead over guessing has no interval."
    return claim, " ".join(parts)


def _photo(board: Board, best: str, splits: list[str]) -> Finding:
    runs, figures = board.contenders[best].runs, board.results[best]["figures"]
    for split in sorted(splits, key=lambda split: -figures[split]["count"]):
        found = []
        for run in runs:
            own = run.record.get("verdict")
            recorded = own["over_swapped"] if own and own["split"] == split else None
            if one := run.probes.get("splits", {}).get(split, {}).get("over_swapped") or recorded:
                found.append(one)
        if found:
            clear, mean = sum(one["low"] > 0 for one in found), statistics.fmean(one["difference"] for one in found)
            claim = "It uses the photo." if 2 * clear > len(found) else "It shows no clear use of the photo."
            seeds = f"{mean:+z.1f} points on the {split}, beyond noise in {clear} of {len(found)} seeds"
            return (
                claim,
                f"The right photo, against another, is worth {seeds if len(found) > 1 else _points(split, found[0])}.",
            )
    if split := next((split for split in splits if f"{split}/swapped" in figures), ""):
        gain = figures[split]["mean"] - figures[f"{split}/swapped"]["mean"]
        return (
            f"The right photo is worth {gain:+z.1f} points on the {split}.",
            "This probe was saved without an interval.",
        )
    return "Whether it uses the photo can't be told.", "That takes the model itself, to ask it about other photos."
