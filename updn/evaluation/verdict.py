"""What the figures show, in plain sentences: about one run, and about a comparison."""

import statistics
from contextlib import suppress

from updn.errors import UpdnError
from updn.evaluation.leaderboard import WORSE, Leaderboard, ModelResults
from updn.metrics.results import BASELINES, Difference, shown_count
from updn.runs.record import Verdict

Finding = tuple[str, str]  # A claim, and the figures behind it.
Phrases = tuple[str, str, str]  # For a difference that is above zero beyond noise, below it, and neither.

_BEATS = "beats", "is worse than", "does not clearly beat"
_AHEAD = "ahead beyond noise", "behind beyond noise", "within noise"
_USES_PHOTO = "uses the photo", "shows no clear use of the photo", "shows no clear use of the photo"


def _phrase(found: Difference, phrases: Phrases) -> str:
    above, below, unclear = phrases
    if found["low"] > 0:
        return above
    return below if found["high"] < 0 else unclear


def _points(found: Difference, where: str = "") -> str:
    return "{difference:+z.1f} points{where}, 95% interval {low:+z.1f} to {high:+z.1f}".format(where=where, **found)


def verdict_sentence(verdict: Verdict) -> str:
    """Whether a run beats the prior and whether it uses the photo, beyond noise."""
    prior = verdict["over_prior"]
    text = f"On the {verdict['split']} split, the model {_phrase(prior, _BEATS)} the training prior ({_points(prior)})"
    if swapped := verdict["over_swapped"]:
        text += f", and it {_phrase(swapped, _USES_PHOTO)} (against another photo, {_points(swapped)})"
    return f"{text}."


def comparison_verdict(board: Leaderboard) -> list[Finding]:
    if not board.ranked_by:
        return [("No split was scored.", "Train with a holdout or a test split to compare models.")]
    best, *rest = board.ranking
    splits = [split for split in board.ranked_by if split in best.figures]  # Always with the last of them.
    ranked = [model for model in rest if splits[-1] in model.figures]
    findings = [_leader(board, best, ranked, splits)]
    base = board.base(best)
    for other in dict.fromkeys([*rest[:1], base]):
        shared = [split for split in splits if split in other.figures]
        if shared and other is not best:
            findings.append(
                _against(best, other, f"the base {other.marked}" if other is base else other.marked, shared)
            )
    findings += [_guessing(board, best, splits), _photo(best, splits)]
    if ranked and splits != board.ranked_by:
        findings.append(("It has no holdout figure.", "It is ranked by the test alone, which leaning can raise."))
    if best.coco_pretrained:
        findings.append(
            ("It may have seen the test.", "Its weights were trained on COCO, so they can't be tested on it.")
        )
    if any(model.first_run.trained and len(model.runs) == 1 for model in [best, *ranked[:1]]):
        findings.append(("One seed is weak evidence.", "Intervals from one run leave out the luck of training."))
    return findings


def _leader(board: Leaderboard, best: ModelResults, others: list[ModelResults], splits: list[str]) -> Finding:
    scores = " and ".join(f"{best.mean(one):.1f}%{shown_count(board.count(one))} on the {one}" for one in splits)
    if not others:
        return f"{best.marked} scores {scores}.", ""
    second = others[0]
    figure = splits[-1]
    measure = f"On the {figure}, it" if len(splits) > 1 else "It"
    if len(splits) > 1 and WORSE in second.figures:
        figure = WORSE
        measure = "By the worse of the two, it"
    lead = best.mean(figure) - second.mean(figure)
    claim = f"{best.marked} {'is the best' if lead > 0 else 'ties for best'} of {len(others) + 1} models."
    return claim, f"It scores {scores}. {measure} leads {second.name} by {lead:.1f} points."


def _standing(paired: dict[str, Difference], phrases: Phrases, what: str = "") -> str:
    """The phrase that fits each split's interval, with the splits that it fits."""
    splits: dict[str, list[str]] = {}
    for split, found in paired.items():
        splits.setdefault(_phrase(found, phrases), []).append(f"the {split}")
    return ", and ".join(f"{phrase}{what} on {' and '.join(where)}" for phrase, where in splits.items())


def _against(best: ModelResults, other: ModelResults, name: str, splits: list[str]) -> Finding:
    differences = {split: best.difference(other, split) for split in splits}
    paired = {split: found for split, found in differences.items() if found}
    if paired:
        text = "; and ".join(_points(found, f" on the {split}") for split, found in paired.items())
        return f"Against {name}, it is {_standing(paired, _AHEAD)}.", f"The paired difference is {text}."
    text = ", and ".join(f"{best.mean(one) - other.mean(one):+z.1f} points on the {one}" for one in splits)
    claim = f"Against {name}, the noise is unknown."
    return claim, f"It is {text}, but an interval needs the data and both models' answers."


def _guessing(board: Leaderboard, best: ModelResults, splits: list[str]) -> Finding:
    """Against the better of the prior and the coin toss. The inverse prior is no guess: it has to know the shift."""
    parts = []
    paired = {}
    for name in splits:
        prior = board.baseline("prior", name)
        coin_toss = board.baseline("coin_toss", name) or 0
        if prior is None:
            return "Whether it beats guessing can't be told.", "The data has no training split to take the priors from."
        guess = "prior" if prior >= coin_toss else "coin_toss"
        text = f"{best.mean(name) - max(prior, coin_toss):+z.1f} points on the {name}"
        with suppress(UpdnError):
            split = best.first_run.split(name)
            paired[name] = split.difference(split.baselines[guess], best.scores(split))
            text = _points(paired[name], f" on the {name}")
        parts.append(f"Against the {BASELINES[guess]}, it is {text}.")
    if not paired:
        return "Without the data, its lead over guessing has no interval.", " ".join(parts)
    return f"It {_standing(paired, _BEATS, ' guessing')}.", " ".join(parts)


def _photo(best: ModelResults, splits: list[str]) -> Finding:
    for split in sorted(splits, key=lambda split: -best.figures[split]["count"]):
        found = list(filter(None, (run.over_swapped(split) for run in best.runs)))
        if found:
            clear = sum(one["low"] > 0 for one in found)
            mean = statistics.fmean(one["difference"] for one in found)
            worth = f"{mean:+z.1f} points on the {split}, beyond noise in {clear} of {len(found)} seeds"
            if len(found) == 1:
                worth = _points(found[0], f" on the {split}")
            claim = f"It {_USES_PHOTO[0 if 2 * clear > len(found) else 2]}."
            return claim, f"The right photo, against another, is worth {worth}."
    for split in splits:
        if f"{split}/swapped" in best.figures:
            gain = best.mean(split) - best.mean(f"{split}/swapped")
            return f"The right photo is worth {gain:+z.1f} points on the {split}.", "This probe has no interval."
    return "Whether it uses the photo can't be told.", "That takes the model itself, to ask it about other photos."
