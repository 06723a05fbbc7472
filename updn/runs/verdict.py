"""Say in a sentence whether a model is of any use."""

from updn.metrics.results import Difference
from updn.runs.record import Verdict


def verdict_sentence(verdict: Verdict) -> str:
    """Whether the model beats the prior and whether it uses the photo, beyond noise."""
    prior, swapped = verdict["over_prior"], verdict["over_swapped"]
    beats = "beats" if prior["low"] > 0 else "is worse than" if prior["high"] < 0 else "does not clearly beat"
    text = f"On the {verdict['split']} split, the model {beats} the training prior ({_points(prior)})"
    if swapped is None:
        return f"{text}."
    uses = "uses the photo" if swapped["low"] > 0 else "shows no clear use of the photo"
    return f"{text}, and it {uses} (against another photo, {_points(swapped)})."


def _points(figure: Difference) -> str:
    return "{difference:+.1f} points, 95% interval {low:+.1f} to {high:+.1f}".format(**figure)
