"""Make `release_0_1_0.tar.xz`: what release 0.1.0 stores for some generated data, with the figures that it gives.

    git worktree add ../old 76d7728 && PYTHONPATH=../old python tests/compatibility/make_release_0_1_0.py

Paths in the archive are relative to its root.
"""

import json
from pathlib import Path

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
    write_data,
    write_interrupted_run,
    write_photos,
)

import updn

ARCHIVE = Path(__file__).resolve().with_name("release_0_1_0.tar.xz")
VARIANTS = {
    "gru": OVER_WORDS,
    "bigru-sum": OVER_WORDS,
    "gat": OVER_WORDS,
    "gat-split-sdpa": OVER_WORDS,
    "transformer-cnn": OVER_WORDS,
    "bert": HEAD | {"encoder_name": "bert", "num_layers": 1},
    "sbert": HEAD | {"encoder_name": "bert", "encoder_size": 8},
    "lxmert-bert-init": {"encoder_name": "bert", "num_layers": 1, "vision_layers": 1, "cross_layers": 1},
}


def write_inputs():
    write_photos()
    write_data("data")
    write_data("data-with-folders", "photos/")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?", *WORDS]
    text = {"vocab_size": len(pieces), "intermediate_size": 8, "max_position_embeddings": 32, "initializer_range": 0.2}
    transformers.BertForPreTraining(transformers.BertConfig(**sizes, **text)).save_pretrained("bert")
    transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}).save_pretrained("bert")
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes, image_size=12, patch_size=2)).save_pretrained("vision")
    Path("vision/preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3}))


def options(variant):
    vectors = {"word_vectors": "none"} if "embedding_size" in VARIANTS[variant] else {}
    return {"variant": variant, "data": "data", "features": "store", "set": VARIANTS[variant]} | RECIPE | vectors


def write_outputs():
    store = updn.build_features("photos", "store", "vision")
    expected = {"questions": QUESTIONS} | describe_store(store)
    expected["models"] = {}
    for variant in VARIANTS:
        updn.train(**options(variant), output=f"models/{variant}")
        found = logits(*updn.load_model(f"models/{variant}"))
        scores = updn.evaluate(f"models/{variant}", "data", "store", probes=True)
        expected["models"][variant] = {"logits": found.tolist(), "evaluate": scores}
    expected["ask"] = updn.ask("models/gru", "photos/25.png", QUESTIONS[0])
    expected["push"] = updn.push_to_hub("models/gru", "me/model", dry_run=True)
    updn.train(**options("gru") | {"data": "data-with-folders"}, output="run-with-folders")
    write_interrupted_run(options("gru"), "interrupted")
    expected["interrupted"] = options("gru")
    updn.split_changing_priors("data", "split")
    expected["split"] = {name: split.to_dict() for name, split in updn.load_questions("split").items()}
    plan = {"variants": ["gru", "gat"], "seeds": [0, 1], "set": OVER_WORDS, "word_vectors": "none"} | RECIPE
    Path("plan.yaml").write_text(json.dumps(plan))
    updn.run_study("plan.yaml", "study", ["data"], features="store")
    expected["push_study"] = updn.push_to_hub("study", "me/study", dry_run=True)
    Path("expected.json").write_text(json.dumps(expected))


def write_files():
    write_inputs()
    write_outputs()


if __name__ == "__main__":
    assert not hasattr(updn, "predict") and Path(updn.__file__).with_name("asking.py").exists(), "Run it on 0.1.0."
    make_archive(ARCHIVE, write_files)
