"""A question's keywords, in their order."""

import re

# English function words, and the pieces that an apostrophe leaves.
_STOP_WORDS = frozenset(
    """
    a an the this that these those some any each both all few more most other such own same no nor not only
    i me my myself we us our ours ourselves you your yours yourself yourselves he him his himself she her hers herself
    it its itself they them their theirs themselves
    what which who whom whose when where why how
    am is are was were be been being do does did doing have has had having
    can could will would shall should may might must
    about above after against at before below between by down during for from in into of off on out over through to
    under until up with
    and as because but if or so than then while
    again further here there just now once too very
    s t d ll m re ve isn aren wasn weren don doesn didn hasn haven hadn couldn won wouldn shouldn mustn
    """.split()  # noqa: SIM905
)


def keywords(question: str) -> str:
    """The words of all of RAKE's phrases, which are those between stop words and punctuation. It may be empty."""
    return " ".join(word for word in re.findall(r"[^\W_]+", question.lower()) if word not in _STOP_WORDS)
