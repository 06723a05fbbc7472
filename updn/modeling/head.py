"""The two heads that lead from an encoded question and regions to answers: UpDn's, and the grounded one."""

import torch
from torch import Tensor, nn
from transformers import initialization

from updn.configuration.base import UpdnConfig, VqaConfig
from updn.modeling.inputs import Inputs, column_numbers, left_aligned
from updn.modeling.layers import FullyConnected, ImageProduct, NormedLinear


class UpdnHead(nn.Module):
    def __init__(self, config: UpdnConfig, question_size: int):
        super().__init__()
        hidden = config.hidden_size
        regions = config.visual_feat_dim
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


# In the grounded head, words, regions and answers are unit vectors of the shared image-text space.
WORD_GAIN = 24  # Brings the numbers of a unit vector to about 1, where a learned layer reads them.
_COMPARED = 96  # This many numbers tell whether two vectors are one word's, at an eighth of the cost.


def shared_width(config: VqaConfig) -> int:
    """Without an origin, as when a model is only counted, the features are taken to be laid out as SigLIP's."""
    return (config.feature_origin or {}).get("shared", config.visual_feat_dim // 2)


def aligned_words(word_embeds: Tensor, word_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each question's words followed by zeros, wherever the padding was, and which are words."""
    places = column_numbers(word_mask).expand_as(word_mask)
    places, mask = left_aligned(places, word_mask)
    rows = torch.arange(word_mask.shape[0], device=word_mask.device)[:, None]
    return word_embeds[rows, places] * (mask * word_mask[rows, places] != 0)[..., None], mask != 0


def sameness(words: Tensor, others: Tensor) -> Tensor:
    """(batch, length, others): 1 for the same word, less for another form of it, and 0 for any other word."""
    words, others = (nn.functional.normalize(part[..., :_COMPARED].float(), dim=-1) for part in (words, others))
    return ((words @ others.T).float() - 0.8).relu() * 5


class SharedRegions(nn.Module):
    """The regions' part in the shared space, less what all photos have in common."""

    centres: Tensor  # Of whole photos, and of the other regions.

    def __init__(self, config: VqaConfig):
        super().__init__()
        self.register_buffer("centres", torch.zeros(2, shared_width(config)))

    def reset_parameters(self) -> None:
        initialization.zeros_(self.centres)

    def forward(self, regions: Tensor) -> Tensor:
        is_part = column_numbers(regions).clamp(max=1)
        centred = regions[..., -self.centres.shape[1] :] - self.centres[is_part].to(regions.dtype)
        return centred / torch.linalg.vector_norm(centred, dim=-1, keepdim=True).clamp(min=1e-3)


PHRASES = 2  # Blends of the question's words that are looked for in the photo. The first steers the attention.
_GATE_SIZE = 64
# Cosines in the shared space are small. These set how much each counts before any training.
_LIKENESS = 10
_STEERING = 2
_LOOK = 16
_MENTION = 4
_QUESTION_NORM = 5  # Whatever the encoder.
_PLAIN_SHARE = 0.3  # The plain features start as a small change to the question, since they are what overfits.


class WordGates(nn.Module):
    """Picks the words that name something to find, from each word, its neighbours and the whole question."""

    def __init__(self, width: int, question_size: int):
        super().__init__()
        self.word = nn.Linear(width, _GATE_SIZE)
        self.window = nn.Linear(3 * _GATE_SIZE, 2 * _GATE_SIZE)
        self.question = nn.Linear(question_size, 2 * _GATE_SIZE, bias=False)
        self.score = nn.Linear(2 * _GATE_SIZE, PHRASES, bias=False)  # Softmax would cancel a bias.

    def forward(self, words: Tensor, mask: Tensor, question: Tensor) -> Tensor:
        """(batch, phrases, width)"""
        each = nn.functional.pad(self.word(words) * mask[..., None] * (WORD_GAIN / 3), (0, 0, 1, 1))
        windows = torch.cat([each[:, :-2], each[:, 1:-1], each[:, 2:]], -1)
        scores = self.score((self.window(windows) + self.question(question)[:, None]).relu()).float()
        return scores.masked_fill(~mask[..., None], -torch.inf).softmax(1).mT.to(words.dtype) @ words


class GroundedHead(nn.Module):
    answer_vectors: Tensor  # (answers, width): each answer's text in the shared space.

    def __init__(self, config: UpdnConfig, question_size: int):
        super().__init__()
        hidden = config.hidden_size
        width = shared_width(config)
        classifier_size = config.classifier_size or hidden
        self.plain_width = config.visual_feat_dim - width
        self.shared = SharedRegions(config)
        self.gates = WordGates(width, question_size)
        self.attention_dropout = nn.Dropout(config.attention_dropout)
        self.query = nn.Linear(question_size, self.plain_width)
        self.fuse_regions = nn.Linear(self.plain_width, hidden)
        self.fuse_question = nn.Linear(question_size, hidden)
        self.classifier = nn.Linear(hidden + 4 * PHRASES, classifier_size)
        self.classifier_dropout = nn.Dropout(config.classifier_dropout)
        self.trust = nn.Linear(question_size, 3)  # In the attended regions, the whole photo and the question's words.
        self.meaning = nn.Linear(classifier_size, width, bias=False)
        self.answers = nn.Linear(classifier_size, config.num_labels)
        self.register_buffer("answer_vectors", torch.zeros(config.num_labels, width))
        self.product = ImageProduct()

    def reset_parameters(self) -> None:
        initialization.zeros_(self.answer_vectors)

    def forward(self, question: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, the fused question and image that they come from, and the attention over regions."""
        images = inputs.image_index
        regions = inputs.regions
        plain = regions[..., : self.plain_width].contiguous()
        shared = self.shared(regions)  # (images, regions, width)
        words, word_mask = aligned_words(inputs.text["word_embeds"].to(regions.dtype), inputs.text["word_mask"])
        question = (nn.functional.normalize(question.float()) * _QUESTION_NORM).to(regions.dtype)

        phrases = self.gates(words, word_mask, question)
        likeness = self.product(phrases, shared.mT, images).float() * _LIKENESS  # (questions, phrases, regions)
        real = torch.ones_like(likeness[:, :1], dtype=torch.bool)
        if inputs.region_mask is not None:
            real = inputs.per_question(inputs.region_mask)[:, None] != 0
        query = self.query(self.attention_dropout(question))[:, None] * self.plain_width**-0.5
        scores = self.product(query, plain.mT, images) + _STEERING * likeness[:, :1]
        attention = scores.masked_fill(~real, -torch.inf).softmax(-1)  # (questions, 1, regions)

        attended = self.classifier_dropout(self.product(attention, plain, images)[:, 0])
        joint = (1 + _PLAIN_SHARE * self.fuse_regions(attended).relu()) * self.fuse_question(question).relu()
        joint = torch.cat([joint, _summary(likeness, real).to(joint.dtype)], 1)
        hidden = self.classifier_dropout(self.classifier(joint).relu())

        # An answer gains by its likeness to what is attended to, to the whole photo, and to a learned meaning.
        near, far, mention = self.trust(question).split(1, 1)
        seen = self.product(attention, shared, images)[:, 0]
        whole = inputs.per_question(shared[:, 0])
        wanted = _LOOK * ((1 + near) * seen + (1 + far) * whole) + self.meaning(hidden)
        mentioned = sameness(words, self.answer_vectors).amax(1)  # Good in "red or blue?", bad in "what is by the bed?"
        logits = self.answers(hidden).float() + nn.functional.linear(wanted, self.answer_vectors)
        return logits + _MENTION * mention * mentioned, joint, attention[:, 0]


def _summary(likeness: Tensor, real: Tensor) -> Tensor:
    """How well each phrase matches the whole photo and its best region, and the mean and spread over the regions."""
    share = real / real.sum(-1, keepdim=True)
    mean = (likeness * share).sum(-1)
    spread = (((likeness - mean[..., None]).square() * share).sum(-1) + 1e-4).sqrt()
    return torch.cat([likeness[..., 0], likeness.masked_fill(~real, -torch.inf).amax(-1), mean, spread], 1)
