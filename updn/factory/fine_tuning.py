"""Move a trained model to new words and answers."""

import copy
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from updn.configuration.base import MODEL_VERSION
from updn.errors import UpdnError
from updn.factory.creation import labels, make_config, reads_words
from updn.factory.grounding import ground_texts
from updn.modeling.base import VqaModel
from updn.modeling.grounded_processor import GroundedProcessor
from updn.modeling.head import NormedLinear, matrix_norm
from updn.modeling.processor import UpdnProcessor, word_tokenizer


@torch.no_grad()
def assign_weight(layer: nn.Linear | NormedLinear, weight: Tensor) -> None:
    """Make `layer.weight` equal `weight`."""
    if isinstance(layer, NormedLinear):
        layer.direction.copy_(weight)
        layer.gain.copy_(matrix_norm(weight))
    else:
        layer.weight.copy_(weight)


@torch.no_grad()
def retarget(
    model: VqaModel,
    processor: UpdnProcessor,
    answers: Mapping[str, str | None],
    words: Sequence[str],
    *,
    grounded_words: Sequence[str] | None = None,
    **fields: object,
) -> tuple[VqaModel, UpdnProcessor]:
    """A copy of a model for a new data set. New answers and words start as they would in a new model.

    A scoring head belongs to the objective that trained it, and stays behind.

    Args:
        answers: Each answer of the new vocabulary, with the model's answer whose weights it keeps, if any.
        words: Words to add to the model's own.
        grounded_words: Words whose embeddings a grounded model is to keep too, if not `words`.
        fields: Config fields to change. They must leave the weights' shapes as they are.
    """
    base, tokenizer = model.config.to_dict() | labels(list(answers)), processor.tokenizer
    base |= {"format_version": MODEL_VERSION, "scorer": None, "calibration": None, "rare_answers": None}
    if reads_words(model.config):
        known = tokenizer.get_vocab()
        tokenizer = word_tokenizer([*sorted(known, key=known.get), *words])
        base["vocab_size"] = len(tokenizer)
    discarding = UpdnError(f"Setting {', '.join(fields)} would discard trained weights. Leave it out with --init.")
    new = type(model)(make_config(type(model.config), base, fields))

    old_layer, new_layer = model.answer_layer, new.answer_layer
    if "encoder_name" in fields or old_layer.weight.shape[1] != new_layer.weight.shape[1]:
        raise discarding
    rows = [row for row, old in enumerate(answers.values()) if old is not None]
    old_rows = [model.config.label2id[old] for old in answers.values() if old is not None]
    weight = new_layer.weight.clone()
    weight[rows], new_layer.bias[rows] = old_layer.weight[old_rows], old_layer.bias[old_rows]
    assign_weight(new_layer, weight)

    embedding = new.get_input_embeddings()
    old_weights, new_weights = dict(model.named_parameters()), dict(new.named_parameters())
    for name in sorted(old_weights.keys() | new_weights.keys()):
        old, target = old_weights.get(name), new_weights.get(name)
        if name.startswith("scorer.") or any(target is weight for weight in new_layer.parameters()):
            continue
        if old is not None and target is not None and embedding is not None and target is embedding.weight:
            target = target[: len(old)]
        if old is None or target is None or old.shape != target.shape:
            raise discarding
        target.copy_(old)
    moved = new.processor_class(tokenizer, new.config.max_question_length, processor.feature_origin)
    moved.bundle = processor.bundle
    if isinstance(moved, GroundedProcessor) and isinstance(processor, GroundedProcessor):
        new.head.shared.load_state_dict(model.head.shared.state_dict())
        ground_texts(new, moved, words if grounded_words is None else grounded_words, processor)
    return new, moved


@torch.no_grad()
def with_new_answers(model: VqaModel, processor: GroundedProcessor, answers: Sequence[str]) -> VqaModel:
    """A copy of a grounded model that also scores `answers`, after its own.

    Each has its own embedding, and an average answer's learned weights.
    """
    config = copy.deepcopy(model.config)
    config.update(labels([*config.id2label.values(), *answers]))
    new, weights = type(model)(config).to(model.device, model.dtype), model.state_dict()
    for name, target in new.state_dict().items():
        old = weights[name]
        for axis in (axis for axis in range(old.ndim) if old.shape[axis] != target.shape[axis]):
            old = torch.cat([old, *[old.mean(axis, keepdim=True)] * len(answers)], axis)
        target.copy_(old)
    new.head.answer_vectors[model.config.num_labels :] = processor.embed(answers)
    return new.train(model.training)
