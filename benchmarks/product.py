"""updn's own training step and prediction, set up as `updn train` sets them up."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from synthetic import ANSWERS, WIDTH, vocabulary
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from updn.checkpoints.building import reads_words
from updn.configuration import get_variant
from updn.data import FeatureStore
from updn.data.questions.loading import load_tables
from updn.data.questions.vocabulary import SoftTargets
from updn.inference.batches import Examples, RegionSource, prefetched
from updn.inference.ranking import predict
from updn.metrics.accuracy import score_table
from updn.metrics.references import References
from updn.modeling import UpdnProcessor
from updn.modeling.tokenizer import word_tokenizer
from updn.training.learner import Learner
from updn.training.recipes import Recipe
from updn.training.sampling import epoch_order

LABELS = [f"a{answer}" for answer in range(ANSWERS)]


def _piece_tokenizer() -> Any:
    """Stands in for BERT's, so that nothing is downloaded: [CLS], a piece for each word and "?", and [SEP]."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "?", *vocabulary()]
    backend = Tokenizer(models.WordLevel({piece: index for index, piece in enumerate(pieces)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[PAD]", unk_token="[UNK]")


def random_model(variant: str) -> tuple[Any, UpdnProcessor]:
    row = get_variant(variant)
    config = row.model_class.config_class(**row.fields, id2label=dict(enumerate(LABELS)), visual_feat_dim=WIDTH)
    tokenizer = word_tokenizer(vocabulary()) if reads_words(config) else _piece_tokenizer()
    config.vocab_size = len(tokenizer)
    return row.model_class(config), UpdnProcessor(tokenizer, config.max_question_length)


def train(
    variant: str, folder: Path, device: torch.device, bf16: bool, batch_size: int, by_image: bool = False
) -> Iterator[int]:
    model, processor = random_model(variant)
    table = load_tables(folder / "train.jsonl")["train"]
    if model.frozen_encoder:  # Whole runs are timed, so that its one pass over the questions counts.
        table = table.slice(0, 4 * batch_size)
    regions = RegionSource(FeatureStore(folder / "store"), device, model.uses_boxes)
    examples, targets = Examples(table, processor, regions), SoftTargets(References.of(table), LABELS)
    recipe = Recipe(10 if model.frozen_encoder else 10**6, batch_size, 2e-5)
    while True:
        learner = Learner(Accelerator(), model, examples, targets, recipe, "bf16" if bf16 else "fp32")
        for epoch in range(recipe.epochs):
            order = epoch_order(0, epoch, examples.image, learner.families, by_image)
            batches = np.split(order, range(batch_size, len(order), batch_size))
            for inputs, weight in prefetched(learner.batch, batches, 0 if device.type == "cpu" else 2):
                learner.step(inputs, weight)
                if not model.frozen_encoder:
                    yield len(inputs["labels"])
        yield recipe.epochs * len(table)


def evaluate(variant: str, folder: Path, device: torch.device, bf16: bool, batch_size: int) -> Iterator[int]:
    model, processor = random_model(variant)
    table = load_tables(folder / "train.jsonl")["train"]
    regions = RegionSource(FeatureStore(folder / "store"), device, model.uses_boxes)
    while True:
        examples = Examples(table, processor, regions)
        score_table(table, predict(model.to(device), examples, "bf16" if bf16 else "fp32"))
        yield len(table)
