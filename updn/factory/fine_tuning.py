"""Move a trained model to new words and answers."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from updn.errors import UpdnError
from updn.factory.creation import labels, make_config
from updn.factory.families import add_words, head_setup
from updn.modeling.base import VqaModel
from updn.modeling.layers import NormedLinear, matrix_norm
from updn.modeling.processor import UpdnProcessor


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
    fields: Mapping[str, object],
) -> tuple[VqaModel, UpdnProcessor]:
    """A copy of a model for a new data set, before its head has read the new texts.

    New answers and words start as they would in a new model. A scoring head belongs to the objective that trained it,
    and stays behind.

    Args:
        answers: Each answer of the new vocabulary, with the model's answer whose weights it keeps, if any.
        words: Words to add to the model's own.
        fields: Config fields to change. They must leave the weights' shapes as they are.
    """
    base = model.config.to_dict() | labels(list(answers)) | {"scorer": None, "calibration": None, "rare_answers": None}
    config = make_config(type(model.config), base, fields)
    tokenizer = add_words(config, processor.tokenizer, words)
    new = type(model)(config)
    discarding = UpdnError(f"Setting {', '.join(fields)} would discard trained weights. Leave it out with --init.")

    old_layer, new_layer = model.answer_layer, new.answer_layer
    old_weights = {name: weight for name, weight in model.state_dict().items() if not name.startswith("scorer.")}
    new_weights = new.state_dict(keep_vars=True)
    if (
        "encoder_name" in fields
        or old_weights.keys() != new_weights.keys()
        or old_layer.weight.shape[1] != new_layer.weight.shape[1]
    ):
        raise discarding
    rows = [row for row, old in enumerate(answers.values()) if old is not None]
    old_rows = [model.config.label2id[old] for old in answers.values() if old is not None]
    weight = new_layer.weight.clone()
    weight[rows] = old_layer.weight[old_rows]
    new_layer.bias[rows] = old_layer.bias[old_rows]
    assign_weight(new_layer, weight)

    word_table: Any = getattr(new.get_input_embeddings(), "weight", None)
    for name, target in new_weights.items():
        if target not in set(new_layer.parameters()):
            old = old_weights[name]
            kept = target[: len(old)] if target is word_table else target
            if old.shape == kept.shape:
                kept.copy_(old)
            elif isinstance(target, nn.Parameter):  # A buffer may depend on the answers, and then starts afresh.
                raise discarding
    moved = new.processor_class(tokenizer, config.max_question_length, processor.feature_origin)
    moved.bundle = processor.bundle
    return new, moved


def with_new_answers(model: VqaModel, processor: UpdnProcessor, answers: Sequence[str]) -> VqaModel:
    """A copy of a model that also scores `answers`, after its own, or the model itself if it can't.

    Each has its own embedding, and an average answer's learned weights.
    """
    if not answers or not head_setup(model.config).embeds_answers:
        return model
    config = copy.deepcopy(model.config)
    config.update(labels([*config.answer_list, *answers]))
    new = type(model)(config).to(model.device, model.dtype)
    weights = model.state_dict()
    for name, target in new.state_dict().items():
        old = weights[name]
        for axis in range(old.ndim):
            if old.shape[axis] != target.shape[axis]:
                old = torch.cat([old, *[old.mean(axis, keepdim=True)] * len(answers)], axis)
        target.copy_(old)
    new.head.answer_vectors[model.config.num_labels :] = processor.embed(answers)
    return new.train(model.training)
