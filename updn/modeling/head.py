"""The UpDn head: top-down attention over regions, fusion and the classifier."""

import torch
from torch import Tensor, nn
from transformers import initialization

from updn.configuration.base import UpdnConfig
from updn.modeling.inputs import Inputs


def compute_dtype(weight: Tensor) -> torch.dtype:
    """The dtype in which a matrix product with `weight` would run."""
    kind = weight.device.type
    autocasting = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if autocasting else weight.dtype


def matrix_norm(matrix: Tensor) -> Tensor:
    # Row by row: one fp32 sum over millions of squares is off in its fourth digit.
    return matrix.norm(dim=1).norm()


class NormedLinear(nn.Module):
    """A Linear layer whose weight is `gain * direction / ‖direction‖`, with one norm for the whole matrix."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True):
        super().__init__()
        self.direction = nn.Parameter(torch.empty(outputs, inputs))
        self.gain = nn.Parameter(torch.empty(1))
        self.bias = nn.Parameter(torch.empty(outputs)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As `nn.Linear` starts. Weights that a checkpoint has provided are left alone."""
        bound = self.direction.shape[1] ** -0.5
        initialization.uniform_(self.direction, -bound, bound)
        initialization.copy_(self.gain, matrix_norm(self.direction.detach()))
        if self.bias is not None:
            initialization.uniform_(self.bias, -bound, bound)

    @property
    def weight(self) -> Tensor:
        return self.direction * (self.gain / matrix_norm(self.direction))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim > 2:
            return nn.functional.linear(x, self.weight, self.bias)
        # The same product. A batch of vectors is smaller than the matrix, so the scale goes on that.
        return nn.functional.linear(x * (self.gain[0] / matrix_norm(self.direction)), self.direction, self.bias)


class FullyConnected(NormedLinear):
    """UpDn's building block: a weight-normed Linear layer, then ReLU."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).relu()


class ImageProduct(nn.Module):
    """Each question's (k, a) vectors times its image's (a, b) matrix."""

    def forward(self, vectors: Tensor, matrices: Tensor, image_index: Tensor | None) -> Tensor:
        return vectors.to(matrices.dtype) @ (matrices if image_index is None else matrices[image_index])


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
