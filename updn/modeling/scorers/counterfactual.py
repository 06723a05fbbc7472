"""CF-VQA's scores: the total effect of question and image, less the question's direct effect."""

import torch
from torch import Tensor, nn

from updn.configuration.base import VqaConfig
from updn.modeling.inputs import Inputs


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
