"""Fit what `robust` knows about yes and no in the shared space. It is a small regression, made before training."""

import numpy as np
import torch
from torch import Tensor

from updn.data.questions.vocabulary import SoftTargets
from updn.inference.batches import Examples
from updn.metrics.references import References, categories
from updn.modeling.base import VqaModel
from updn.modeling.inputs import Inputs
from updn.modeling.scorers.evidence import WordEvidence, YesOrNo
from updn.training.objectives.base import TrainingSet

_QUESTIONS, _PHOTOS = 40_000, 500  # The most that are looked at.
_COMMON = 0.01  # The share of questions from which a word no longer counts as content.
_MATCH_START, _MATCH_PENALTY, _WORDS_PENALTY = 0.4, 10, 500  # For evidence with a spread of 1.


def fit_evidence(model: VqaModel, data: TrainingSet, yes: int, no: int) -> None:
    """Give a grounded model its `YesOrNo` scorer."""
    examples = data.examples
    common, vocabulary = _words(examples)
    model.add_scorer(YesOrNo, yes=yes, no=no, common_words=len(common))
    scorer = model.scorer.to(examples.device)
    scorer.evidence.common.copy_(common)
    scorer.evidence.shared.load_state_dict(model.head.shared.state_dict())
    _measure_spreads(scorer.evidence, vocabulary, examples)

    targets = SoftTargets(References.of(examples.table), [data.answers[yes], data.answers[no]])
    scores = np.zeros(targets.shape, np.float32)
    scores[targets.question, targets.answer] = targets.score
    rows = _some(np.flatnonzero(scores.sum(1) >= 0.5), _QUESTIONS)
    if not len(rows):  # Yes and no are only the fine-tuned model's answers.
        return
    evidence = torch.cat([scorer.evidence(_inputs(examples, part)).cpu() for part in _batches(rows)])
    said_yes = torch.from_numpy(scores[rows, 0] / scores[rows].sum(1))
    types = torch.from_numpy(categories(examples.table["question_type"])[1][rows]).long()
    weights = _within_types(evidence, said_yes, types)
    scorer.weights.copy_(weights)
    # Halfway between the two answers' means, so that neither is taken to be likelier.
    sides = torch.stack([said_yes, 1 - said_yes]) + 1e-6
    scorer.threshold.copy_((sides @ evidence @ weights / sides.sum(1)).mean())


def _some(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: max(1, -(-len(rows) // most))]


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, -(-len(rows) // 256))


def _inputs(examples: Examples, rows: np.ndarray) -> Inputs:
    visual = examples.regions.gather(examples.image[rows], share=False)
    text, mask = examples.text(examples.wording[rows]), visual.get("visual_attention_mask")
    return Inputs(text, None, visual["visual_feats"].float(), None, mask, None)


def _words(examples: Examples) -> tuple[Tensor, Tensor]:
    """The vectors of the common words, and of all words. One that only one image has may be private, and is neither."""
    rows = _some(np.arange(len(examples)), _QUESTIONS)
    ids = examples.tokens.inputs["word_embeds"].cpu().numpy()[examples.wording[rows]]
    table = examples.tokens.tables["word_embeds"].cpu()

    def count(owners: np.ndarray) -> np.ndarray:
        return np.bincount(np.unique(owners[:, None] * len(table) + ids) % len(table), minlength=len(table))

    safe = count(examples.image[rows]) > 1
    common = safe & (count(rows) >= _COMMON * len(rows))
    safe[0] = common[0] = True  # The padding, so that neither is empty.
    return table[common], table[safe]


def _measure_spreads(evidence: WordEvidence, words: Tensor, examples: Examples) -> None:
    spread = words.T @ words
    identity = torch.eye(len(spread))
    evidence.whitening.copy_((spread / spread.diag().mean().clamp(min=1e-6) + identity).inverse())
    photos = examples.regions.gather(_some(np.unique(examples.image), _PHOTOS))["visual_feats"]
    regions = evidence.shared(photos.float()).flatten(0, 1)
    evidence.covariance.copy_(regions.T @ regions / len(regions))


def _within_types(evidence: Tensor, said_yes: Tensor, types: Tensor) -> Tensor:
    """Ridge logistic regression with a free intercept for each type, which takes up its prior and is thrown away."""
    variance = evidence.var(0, correction=0) + 1e-4
    spread = torch.cat([variance[:1], variance[1:].mean().expand(len(variance) - 1)]).sqrt()
    scaled = (evidence - evidence.mean(0)) / spread
    start, penalty = torch.zeros_like(spread), torch.full_like(spread, _WORDS_PENALTY)
    start[0], penalty[0] = _MATCH_START, _MATCH_PENALTY
    weights, intercepts = start.clone().requires_grad_(), torch.zeros(int(types.max()) + 1, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, intercepts], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = scaled @ weights + intercepts.index_select(0, types)
        total = torch.nn.functional.binary_cross_entropy_with_logits(logits, said_yes, reduction="sum")
        total = total + (penalty * (weights - start).square()).sum()
        total.backward()
        return total

    optimizer.step(loss)
    return weights.detach() / spread
