"""The UpDn head: top-down attention over regions, fusion and the classifier."""

import torch
from torch import Tensor, nn

from updn.configuration.base import UpdnConfig
from updn.modeling.inputs import Inputs
from updn.modeling.layers import FullyConnected, ImageProduct, NormedLinear


class UpdnHead(nn.Module):
    def __init__(self, config: UpdnConfig, question_size: int):
        super().__init__()
        hidden, regions = config.hidden_size, config.visual_feat_dim
        self.attend_regions = FullyConnected(regions, hidden)
        self.attend_question = FullyConnected(question_size, hidden)
        self.attention_dropout = nn.Dropout(config.attention_dropout)
        self.score = NormedLinear(hidden, 1, bias=False)  # Softmax would cancel a bias.
        self.fuse_regions = FullyConnected(regions, hidden)
        self.fuse_question = FullyConnected(question_size, hidden)
        self.classifier = FullyConnected(hidden, config.classifier_size or 2 * hidden)
        self.classifier_dropout = nn.Dropout(config.classifier_dropout)
        self.answers = NormedLinear(config.classifier_size or 2 * hidden, config.num_labels)
        self.product = ImageProduct()

    def forward(self, question: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, the fused question and image that they come from, and the attention over regions."""
        keys = self.attend_regions(inputs.regions)  # (images, regions, hidden)
        # w · (key × query) = key · (w × query), so the product of all pairs is never built.
        query = self.attention_dropout(self.attend_question(question)) * self.score.weight
        scores = self.product(query[:, None], keys.mT, inputs.image_index)[:, 0].float()  # (questions, regions)
        if inputs.region_mask is not None:
            scores = scores.masked_fill(inputs.per_question(inputs.region_mask) == 0, -torch.inf)
        attention = scores.softmax(-1)
        attended = self.product(attention[:, None], inputs.regions, inputs.image_index)[:, 0]  # (questions, width)

        joint = self.fuse_regions(attended) * self.fuse_question(question)
        return self.answers(self.classifier_dropout(self.classifier(joint))), joint, attention
