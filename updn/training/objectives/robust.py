"""Be right under the training priors and under others, by taking from a question's type only the kind of answer."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from updn.data.batches import Examples
from updn.metrics.accuracy import categories
from updn.metrics.normalization import fold_answer
from updn.modeling.base import VqaModel
from updn.modeling.inputs import Inputs
from updn.modeling.scorers import YesOrNo
from updn.training.objectives.base import Batch, Objective, TrainingSet, bce

_QUESTIONS = 40_000  # The most that are looked at.
_PHOTOS = 500
_COMMON = 0.01  # The share of questions from which a word no longer counts as content.
_MATCH_START, _MATCH_PENALTY, _WORDS_PENALTY = 0.4, 10, 500  # For evidence with a spread of 1.


@torch.no_grad()
def add_evidence(model: VqaModel, data: TrainingSet, yes: int, no: int) -> None:
    """Give a model its `YesOrNo` scorer, with such evidence as the model has the means for."""
    examples = data.examples
    embedding = model.get_input_embeddings()
    if "word_embeds" in examples.tokens.tables:
        table = examples.tokens.tables["word_embeds"].cpu()
        common, safe = _common_and_safe(examples, "word_embeds", len(table))
        model.add_scorer(YesOrNo, yes=yes, no=no, common_words=int(common.sum()))
        evidence = model.scorer.to(examples.device).evidence
        evidence.common.copy_(table[common])
        evidence.shared.load_state_dict(model.head.shared.state_dict())
        spread = table[safe].T @ table[safe]
        evidence.whitening.copy_((spread / spread.diag().mean().clamp(min=1e-6) + torch.eye(len(spread))).inverse())
        photos = examples.regions.gather(_some(np.unique(examples.image), _PHOTOS))["visual_feats"]
        regions = evidence.shared(photos.float()).flatten(0, 1)
        evidence.covariance.copy_(regions.T @ regions / len(regions))
        model.scorer.weights.copy_(_fit(model.scorer, data, matches=1))
    elif isinstance(embedding, torch.nn.Embedding):
        model.add_scorer(YesOrNo, yes=yes, no=no, tokens=embedding.num_embeddings)
        evidence = model.scorer.to(examples.device).evidence
        evidence.content.copy_(~_common_and_safe(examples, "input_ids", embedding.num_embeddings)[0])
        evidence.values = embedding.weight.detach()
        evidence.values = evidence.values @ _fit(model.scorer, data, matches=0).to(examples.device)[:, None]
    else:
        model.add_scorer(YesOrNo, yes=yes, no=no)


def _some(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: max(1, math.ceil(len(rows) / most))]


def _common_and_safe(examples: Examples, name: str, size: int) -> tuple[Tensor, Tensor]:
    """Which ids of the input `name` are common, and which may be saved: more than one image has them."""
    rows = _some(np.arange(len(examples)), _QUESTIONS)
    ids = examples.tokens.inputs[name].cpu().numpy()[examples.wording[rows]]

    def count(owners: np.ndarray) -> Tensor:
        return torch.from_numpy(np.bincount(np.unique(owners[:, None] * size + ids) % size, minlength=size))

    safe = count(examples.image[rows]) > 1
    common = safe & (count(rows) >= _COMMON * len(rows))
    safe[0] = common[0] = True  # The padding, so that neither is empty.
    return common, safe


def _inputs(examples: Examples, rows: np.ndarray) -> Inputs:
    visual = examples.regions.gather(examples.image[rows], share=False)
    text = examples.text(examples.wording[rows])
    return Inputs(text, None, visual["visual_feats"].float(), None, visual.get("visual_attention_mask"), None)


def _fit(scorer: YesOrNo, data: TrainingSet, matches: int) -> Tensor:
    """Set the scorer's threshold, and return the weights of its evidence, whose first `matches` are about the photo."""
    examples = data.examples
    assert scorer.evidence is not None
    scores = np.stack([data.targets.column(scorer.yes), data.targets.column(scorer.no)], 1)
    rows = _some(np.flatnonzero(scores.sum(1) >= 0.5), _QUESTIONS)
    if not len(rows):  # Yes and no are only the fine-tuned model's answers.
        return scorer.evidence(_inputs(examples, np.arange(1)))[0].cpu() * 0
    batches = np.array_split(rows, math.ceil(len(rows) / 256))
    evidence = torch.cat([scorer.evidence(_inputs(examples, batch)).cpu() for batch in batches])
    said_yes = torch.from_numpy(scores[rows, 0] / scores[rows].sum(1))
    types = torch.from_numpy(categories(examples.table["question_type"])[1][rows]).long()
    weights = within_types(evidence, said_yes, types, matches)
    # Halfway between the two answers' means, so that neither is taken to be likelier.
    sides = torch.stack([said_yes, 1 - said_yes]) + 1e-6
    scorer.threshold.copy_((sides @ evidence @ weights / sides.sum(1)).mean())
    return weights


def within_types(evidence: Tensor, said_yes: Tensor, types: Tensor, matches: int) -> Tensor:
    """Ridge logistic regression with a free intercept for each type, which takes up its prior and is thrown away."""
    variance = evidence.var(0, correction=0) + 1e-8
    is_match = torch.arange(evidence.shape[1]) < matches
    spread = variance.where(is_match, variance[matches:].mean()).sqrt().clamp(min=0.01)
    scaled = (evidence - evidence.mean(0)) / spread
    start = _MATCH_START * is_match
    penalty = torch.where(is_match, _MATCH_PENALTY, _WORDS_PENALTY)
    weights = start.clone().requires_grad_()
    intercepts = torch.zeros(int(types.max()) + 1, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights, intercepts], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = scaled @ weights + intercepts.index_select(0, types)
        total = binary_cross_entropy_with_logits(logits, said_yes, reduction="sum")
        total = total + (penalty * (weights - start).square()).sum()
        total.backward()
        return total

    optimizer.step(loss)
    return weights.detach() / spread


_RESERVED = 6  # One image in this many measures how far the model's own lead can be trusted, and does not teach it.


class Robust(Objective):
    """Yes and no are learnt as one answer, and the lead of yes over no only from what differs within a type.

    The type's log-odds are supplied in full, so a type that has only one of the two teaches nothing about them.
    """

    prior_weight: float = 0.5  # How much of the type's prior is supplied for the other answers.
    smoothing: float = 0.05
    balance: float = 0.1  # The weight of a type's squared mean lead.
    kind_weight: float = 1.0
    estimates_accuracy = False
    usual: Tensor
    odds: Tensor

    def setup(self, model: VqaModel, data: TrainingSet) -> None:
        usual = (1 + data.priors / self.smoothing).log() - (1 - data.priors + self.smoothing).log()
        self.register_buffer("usual", self.prior_weight * usual, persistent=False)
        folded = list(map(fold_answer, data.answers))
        if "yes" in folded and "no" in folded:
            yes, no = folded.index("yes"), folded.index("no")
            odds = (data.counts[:, yes] + 0.5).log() - (data.counts[:, no] + 0.5).log()
            self.register_buffer("odds", odds, persistent=False)
            add_evidence(model, data, yes, no)

    def forward(self, model: VqaModel, batch: Batch) -> Tensor:
        logits = model(**batch.inputs).logits
        labels = batch.labels
        loss = self.kind_weight * batch.kind_loss(logits)
        if not model.config.scorer:
            return loss + bce(logits + self.usual[batch.types], labels)
        yes, no = model.scorer.yes, model.scorer.no
        places = torch.arange(logits.shape[1], device=logits.device)
        each = binary_cross_entropy_with_logits(logits + self.usual[batch.types], labels, reduction="none")
        loss = loss + each.where((places != yes) & (places != no), 0).sum(1)
        either = labels[:, yes] + labels[:, no]
        level = torch.logaddexp(logits[:, yes], logits[:, no])
        loss = loss + binary_cross_entropy_with_logits(level, either.clamp(max=1), reduction="none")

        lead = logits[:, yes] - logits[:, no]
        weight = either.clamp(max=1) * batch.real
        reserved = (batch.images * 2654435761 // 65536 % _RESERVED == 0) & (model.scorer.evidence is not None)
        judged = model.scorer.trusted(lead.detach()).where(reserved, lead) + self.odds[batch.types]
        choice = binary_cross_entropy_with_logits(judged, labels[:, yes] / either.clamp(min=1e-6), reduction="none")
        alike = (batch.types[:, None] == batch.types) * weight
        mean = (alike * lead).sum(1) / alike.sum(1).clamp(min=1e-6)
        return loss + weight * (choice + self.balance * mean.square())
