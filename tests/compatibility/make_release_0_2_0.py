"""Make `release_0_2_0.tar.xz`: what release 0.2.0 stores for some generated data, with the figures that it gives.

    git worktree add ../old 4499687 && PYTHONPATH=../old python tests/compatibility/make_release_0_2_0.py

Paths in the archive are relative to its root.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import torch
import transformers
from making import (
    HEAD,
    OVER_WORDS,
    QUESTIONS,
    RECIPE,
    WORDS,
    describe_store,
    logits,
    make_archive,
    question_rows,
    write_data,
    write_interrupted_run,
    write_jsonl,
    write_photos,
)
from tokenizers import Tokenizer, models

import updn

ARCHIVE = Path(__file__).resolve().with_name("release_0_2_0.tar.xz")
COMMON = {"data": "data", "features": "store", "word_vectors": "none"} | RECIPE
BUILT_IN = {
    "grounded": {"variant": "grounded", "set": OVER_WORDS},
    "grounded-robust": {"variant": "grounded", "objective": "robust", "set": OVER_WORDS},
    "gru-robust": {"variant": "gru", "objective": "robust", "set": OVER_WORDS},
    "gat": {"variant": "gat", "set": OVER_WORDS},
    "gru": {"variant": "gru", "set": OVER_WORDS, "word_vectors": "vectors.txt"},
}
PLUGINS = {
    "own-encoder": {"variant": "code/encoder.py:Mean", "set": HEAD | {"embedding_size": 6, "width": 10}},
    "own-model": {"variant": "code/model.py:Doubled", "set": OVER_WORDS},
    "own-scorer": {"variant": "gru", "objective": "code/scorer.py:Shifted", "set": OVER_WORDS},
}
MODELS = BUILT_IN | PLUGINS
PLAN = RECIPE | {
    "variants": ["gat", {"predictions": "theirs.json"}],
    "objectives": ["bce", "smoothed.py:Smoothed"],
    "objective_set": {"amount": 0.2},
    "seeds": [0, 1],
    "set": OVER_WORDS,
    "word_vectors": "vectors.txt",
}

ENCODER = """\
import torch
from torch import nn
from parts import masked_mean

SCALE = 2


class Mean(nn.Module):
    def __init__(self, config, width: int = 24, activation="tanh"):
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.embedding_size)
        self.project = nn.Linear(config.embedding_size, width)
        self.activation = getattr(torch, activation)
        self.output_size = width
        self.register_buffer("offset", torch.linspace(0, 1, width), persistent=False)

    def forward(self, input_ids, attention_mask):
        mean = masked_mean(self.words(input_ids), attention_mask)
        return self.activation(self.project(mean)) * SCALE + self.offset
"""
PARTS = """\
def masked_mean(vectors, mask):
    return (vectors * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
"""
MODEL = """\
from updn.modeling.encoders.gru import UpdnGruForVisualQuestionAnswering


class Doubled(UpdnGruForVisualQuestionAnswering):
    def answer(self, inputs):
        logits, question, joint, attention = super().answer(inputs)
        return 2 * logits, question, joint, attention
"""
SCORER = """\
import torch
from torch import nn

import updn


class Shift(nn.Module):
    def __init__(self, config, by):
        super().__init__()
        self.by = by
        self.register_buffer("offset", torch.rand(config.num_labels))

    def forward(self, logits, question, joint, inputs):
        return logits + self.by + self.offset


class Shifted(updn.Objective):
    def setup(self, model, data):
        model.add_scorer(Shift, by=3)
"""
OBJECTIVE = """\
import torch
from torch import nn

import updn


class Smoothed(updn.Objective):
    amount: float = 0.1

    def forward(self, model, batch):
        logits = model(**batch.inputs).logits
        targets = torch.lerp(batch.labels, batch.labels.mean(1, keepdim=True), self.amount)
        return nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)
"""


def write_siglip():
    """A random SigLIP, whose text tower reads letter by letter."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    letters = {letter: place for place, letter in enumerate(["<pad>", "?", *"abcdefghijklmnopqrstuvwxyz"])}
    text = {"vocab_size": len(letters), "max_position_embeddings": 24, "bos_token_id": None, "eos_token_id": None}
    vision = {"image_size": 12, "patch_size": 2}
    config = transformers.SiglipConfig(text_config=sizes | text, vision_config=sizes | vision)
    transformers.SiglipModel(config).save_pretrained("siglip")
    backend = Tokenizer(models.BPE(letters, [], unk_token="?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>").save_pretrained("siglip")
    Path("siglip/preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))


def write_typed_data():
    """Data with question types that its words would not give, and a file to score that has none."""
    Path("typed").mkdir()
    for split, images in ("train", range(24)), ("test", range(24, 27)):
        rows = question_rows(images)
        for row in rows:
            row["question_type"] = " ".join(row["question"].lower().split()[:3])
        write_jsonl(f"typed/{split}.jsonl", rows)
    write_jsonl("extra.jsonl", question_rows(range(27, 30)))


def write_inputs():
    write_photos()
    write_data("data")
    write_typed_data()
    write_siglip()
    vectors = np.random.default_rng(0).normal(size=(len(WORDS), OVER_WORDS["embedding_size"])).round(3)
    lines = [" ".join([word, *map(str, vector)]) for word, vector in zip(WORDS, vectors, strict=True)]
    Path("vectors.txt").write_text("\n".join(lines) + "\n")
    theirs = [{"question_id": row["question_id"], "answer": "red"} for row in question_rows(range(24, 30))]
    Path("theirs.json").write_text(json.dumps(theirs))
    Path("plan.yaml").write_text(json.dumps(PLAN))
    Path("smoothed.py").write_text(OBJECTIVE)
    Path("code").mkdir()
    for name, code in ("encoder", ENCODER), ("parts", PARTS), ("model", MODEL), ("scorer", SCORER):
        Path(f"code/{name}.py").write_text(code)


def write_outputs():
    expected = describe_store(updn.build_features("photos", "store", "siglip"))
    expected["models"] = {}
    for name, options in MODELS.items():
        run = f"models/{name}"
        updn.train(**COMMON | options, output=run)
        expected["models"][name] = {
            "logits": logits(*updn.load_model(run, trust_remote_code=True)).tolist(),
            "evaluate": updn.evaluate(run, "data", "store", probes=True, trust_remote_code=True),
        }
    shutil.rmtree("code")  # A model must open without its plug-in's own files.
    expected["ask"] = updn.ask("models/grounded", "photos/25.png", QUESTIONS[0])
    updn.train(**COMMON | BUILT_IN["gru"] | {"data": "typed"}, eval_data="extra.jsonl", output="run-with-eval-data")
    for name in "gru", "gat":
        write_interrupted_run(COMMON | BUILT_IN[name], f"interrupted/{name}")
    assert not updn.run_study("plan.yaml", "study", ["data"], features="store")["failures"]
    expected["compare"] = updn.compare(["study"])
    expected["push"] = {name: updn.push_to_hub(f"models/{name}", "me/model", dry_run=True) for name in MODELS}
    expected["push_study"] = updn.push_to_hub("study", "me/study", dry_run=True)
    Path("expected.json").write_text(json.dumps(expected))


def write_files():
    write_inputs()
    write_outputs()


if __name__ == "__main__":
    assert hasattr(updn, "predict") and Path(updn.__file__).with_name("checkpoints").exists(), "Run it on 0.2.0."
    make_archive(ARCHIVE, write_files)
