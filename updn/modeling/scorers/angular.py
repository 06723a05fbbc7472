"""RMLVQA's scores: the mean of what a cosine classifier and the model's own classifier say."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from updn.configuration.base import VqaConfig
from updn.modeling.inputs import Inputs


class Angular(nn.Module):
    def __init__(self, config: VqaConfig, joint_size: int, temperature: float):
        super().__init__()
        self.temperature = temperature
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(config.num_labels, joint_size)))

    def cosines(self, joint: Tensor) -> Tensor:
        return (normalize(joint.to(self.weight.dtype)) @ normalize(self.weight).T).float()

    def forward(self, logits: Tensor, question: Tensor, joint: Tensor, inputs: Inputs) -> Tensor:
        return (normalize(self.cosines(joint)).softmax(1) + (normalize(logits) / self.temperature).softmax(1)) / 2
