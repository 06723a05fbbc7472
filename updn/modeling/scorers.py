"""The scoring heads that built-in objectives add to a model. Outside training, they give its logits."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from updn.configuration.base import VqaConfig
from updn.modeling.head import SharedRegions, aligned_words, sameness, shared_width
from updn.modeling.inputs import Inputs, column_numbers
from updn.modeling.layers import ImageProduct


class Angular(nn.Module):
    """RMLVQA's scores: the mean of what a cosine classifier and the model's own classifier say."""

    def __init__(self, config: VqaConfig, joint_size: int, temperature: float):
        super().__init__()
        self.temperature = temperature
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(config.num_labels, joint_size)))

    def cosines(self, joint: Tensor) -> Tensor:
        return (normalize(joint.to(self.weight.dtype)) @ normalize(self.weight).T).float()

    def forward(self, logits: Tensor, question: Tensor, joint: Tensor, inputs: Inputs) -> Tensor:
        return (normalize(self.cosines(joint)).softmax(1) + (normalize(logits) / self.temperature).softmax(1)) / 2


def branch(inputs: int, width: int, answers: int) -> nn.Sequential:
    """The small network that guesses answers from the question alone, or from the image alone."""
    return nn.Sequential(
        nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, answers)
    )


def fuse(logits: Tensor) -> Tensor:
    return (logits.sigmoid() + 1e-12).log()


def mean_regions(inputs: Inputs) -> Tensor:
    """For each question, the plain mean of its image's regions."""
    if inputs.region_mask is None:
        return inputs.per_question(inputs.regions.mean(1))
    mask = inputs.region_mask[..., None]
    return inputs.per_question((inputs.regions * mask).sum(1) / mask.sum(1))


class Counterfactual(nn.Module):
    """CF-VQA's scores: the total effect of question and image, less the question's direct effect."""

    def __init__(self, config: VqaConfig, question_size: int, width: int):
        super().__init__()
        self.question = branch(question_size, width, config.num_labels)
        self.image = branch(config.visual_feat_dim, width, config.num_labels)
        self.blocked = nn.Parameter(torch.zeros(1))  # What a path gives when it is blocked.

    def guesses(self, question: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The logits from the question alone and from the image alone. Neither teaches the model its bias."""
        return self.question(question.detach()).float(), self.image(mean_regions(inputs).detach()).float()

    def forward(self, logits: Tensor, question: Tensor, joint: Tensor, inputs: Inputs) -> Tensor:
        from_question, from_image = self.guesses(question, inputs)
        return fuse(logits + from_question + from_image) - fuse(from_question + 2 * self.blocked)


class WordEvidence(nn.Module):
    """What speaks for yes or no, from a question's content words alone: those after the first that are not common.

    It is how well those words match the photo's best regions, and their mean embedding.
    """

    common: Tensor  # (words, width)
    whitening: Tensor  # (width, width): plays down what many words share.
    covariance: Tensor  # (width, width): of the regions. It gives the usual spread of a word's likeness.

    def __init__(self, config: VqaConfig, common_words: int):
        super().__init__()
        width = shared_width(config)
        self.shared = SharedRegions(config)
        self.product = ImageProduct()
        self.register_buffer("common", torch.zeros(common_words, width))
        self.register_buffer("whitening", torch.eye(width))
        self.register_buffer("covariance", torch.eye(width))

    def forward(self, inputs: Inputs) -> Tensor:
        """(batch, 1 + width)"""
        words, mask = aligned_words(inputs.text["word_embeds"].to(self.common.dtype), inputs.text["word_mask"])
        places = column_numbers(mask)
        content = mask & (places > 0) & (sameness(words, self.common).amax(-1) < 0.9)
        content = content | ((places + 1 == mask.sum(1, keepdim=True)) & ~content.any(1, keepdim=True))  # Or the last.
        sought = words @ self.whitening
        spread = ((sought @ self.covariance).float() * sought).sum(-1).clamp(min=1e-8).sqrt()
        likeness = self.product(sought, self.shared(inputs.regions).mT, inputs.image_index).float()
        if inputs.region_mask is not None:
            likeness = likeness.masked_fill(inputs.per_question(inputs.region_mask)[:, None] == 0, -1e4)
        found = likeness.amax(-1) / spread
        share = content / content.sum(1, keepdim=True)
        match = (found * share).sum(1) + found.masked_fill(~content, torch.inf).amin(1)  # The mean and the worst.
        return torch.cat([match[:, None], (words * share[..., None]).sum(1).float()], 1)


class TokenEvidence(nn.Module):
    """The same without a shared space, where words can't be matched to the photo: the content tokens' mean value."""

    content: Tensor  # (tokens,): 1 for a token that is not common.
    values: Tensor  # (tokens, 1). While they are being fitted, these are the tokens' embeddings.

    def __init__(self, tokens: int):
        super().__init__()
        self.register_buffer("content", torch.zeros(tokens))
        self.register_buffer("values", torch.zeros(tokens, 1))

    def forward(self, inputs: Inputs) -> Tensor:
        ids = inputs.text["input_ids"]
        content = self.content[ids] * (inputs.text["attention_mask"] != 0)
        return (self.values[ids] * (content / content.sum(1, keepdim=True).clamp(min=1))[..., None]).sum(1).float()


class YesOrNo(nn.Module):
    """The scores of `robust`, which decides between yes and no by evidence that is free of the priors.

    Args:
        yes, no: Those answers' ids.
        common_words: For `WordEvidence`, how many words it passes over.
        tokens: For `TokenEvidence`, the size of the vocabulary. With neither, the model's own lead decides.
    """

    weights: Tensor  # Of the evidence.
    threshold: Tensor

    def __init__(self, config: VqaConfig, yes: int, no: int, common_words: int = 0, tokens: int = 0):
        super().__init__()
        self.yes, self.no = yes, no
        self.trust = nn.Parameter(torch.zeros(()))
        self.evidence: nn.Module | None = None
        if common_words:
            self.evidence = WordEvidence(config, common_words)
        elif tokens:
            self.evidence = TokenEvidence(tokens)
        self.register_buffer("weights", torch.ones(1 + shared_width(config) if common_words else 1))
        self.register_buffer("threshold", torch.zeros(()))

    def trusted(self, lead: Tensor) -> Tensor:
        """As much of the model's own lead of yes over no as holds on new images."""
        return (4 * self.trust - 1).sigmoid() * lead

    def forward(self, logits: Tensor, question: Tensor, joint: Tensor, inputs: Inputs) -> Tensor:
        """The winner of yes and no scores as the two do together, and the other trails it by the log-odds."""
        yes, no = logits[:, self.yes, None], logits[:, self.no, None]
        lead = yes - no
        level = torch.logaddexp(yes, no)
        if self.evidence is not None:
            lead = self.trusted(lead) + (self.evidence(inputs) * self.weights).sum(1, keepdim=True) - self.threshold
        answers = column_numbers(logits)
        logits = (level - lead.relu()).where(answers == self.no, logits)
        return (level - (-lead).relu()).where(answers == self.yes, logits)


SCORERS: dict[str, type[nn.Module]] = {"Angular": Angular, "Counterfactual": Counterfactual, "YesOrNo": YesOrNo}
