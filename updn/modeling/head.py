"""The UpDn head: top-down attention over regions, fusion and the classifier."""

from typing import Any

import torch
from torch import Tensor, nn

from updn.modeling.hardware import compute_dtype
from updn.modeling.layers import FullyConnected, NormedLinear


class UpdnHead(nn.Module):
    def __init__(self, config: Any, question_size: int):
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

    def forward(
        self, question: Tensor, regions: Tensor, mask: Tensor | None, image_index: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, the fused question and image that they come from, and the attention over regions."""
        if regions.is_cpu and regions.dtype == torch.float16:
            regions = regions.float()  # A CPU reaches bf16 three times as fast by way of fp32.
        regions = regions.to(compute_dtype(self.score.direction))  # (images, regions, width)
        keys = self._keys(regions, mask)  # (images, regions, hidden)
        # w · (key × query) = key · (w × query), so the product of all pairs is never built.
        query = self.attention_dropout(self.attend_question(question)) * self.score.weight

        by_image = _ByImage(image_index, len(regions))
        scores = by_image.product(query.to(keys.dtype), keys, transposed=True).float()  # (questions, regions)
        if mask is not None:
            scores = scores.masked_fill((mask if image_index is None else mask[image_index]) == 0, -torch.inf)
        attention = scores.softmax(-1)
        attended = by_image.product(attention.to(regions.dtype), regions)  # (questions, width)

        joint = self.fuse_regions(attended) * self.fuse_question(question)
        return self.answers(self.classifier_dropout(self.classifier(joint))), joint, attention

    def _keys(self, regions: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None or not regions.is_cpu or mask.all():  # On a GPU, finding the padding would stall it.
            return self.attend_regions(regions)
        real = mask.flatten().nonzero().squeeze(1)
        keys = self.attend_regions(regions.flatten(0, 1).index_select(0, real))
        return keys.new_zeros(mask.numel(), keys.shape[1]).index_copy(0, real, keys).unflatten(0, mask.shape)


class _ByImage:
    """Multiplies each question's vector by its image's matrix, without a copy of the matrix per question."""

    def __init__(self, image_index: Tensor | None, images: int):
        self.image_index, self.slots = image_index, None
        if image_index is not None and image_index.is_cpu:
            ordered, order = image_index.sort(stable=True)
            rank = torch.arange(len(order)) - torch.searchsorted(ordered, ordered)  # Among its image's questions.
            self.depth = 1 << int(rank.max()).bit_length()  # Few distinct shapes keep the kernel cache warm.
            self.slots = torch.empty_like(order).index_copy_(0, order, ordered * self.depth + rank)
            self.images = images

    def product(self, vectors: Tensor, matrices: Tensor, transposed: bool = False) -> Tensor:
        def multiply(rows: Tensor, matrices: Tensor) -> Tensor:
            # Transposing the small operand keeps the large one's gradient contiguous.
            return (matrices @ rows.mT).mT if transposed else rows @ matrices

        if self.slots is None:
            matrices = matrices if self.image_index is None else matrices[self.image_index]
            return multiply(vectors[:, None], matrices).squeeze(1)
        grid = vectors.new_zeros(self.images * self.depth, vectors.shape[1]).index_copy(0, self.slots, vectors)
        return (
            multiply(grid.unflatten(0, (self.images, self.depth)), matrices).flatten(0, 1).index_select(0, self.slots)
        )
