"""Make `release_0_1_0.tar.xz`: what release 0.1.0 stores for some generated data, with the figures that it gives.

    git worktree add ../old 76d7728 && PYTHONPATH=../old python tests/compatibility/make_release_0_1_0.py

Paths in the archive are relative to its root.
"""

import json
import logging
import os
import random
import signal
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

import updn

ARCHIVE = Path(__file__).resolve().with_name("release_0_1_0.tar.xz")
COLORS = {"red": (220, 30, 30), "green": (30, 160, 60), "blue": (30, 60, 220)}
WORDS = "what which color is the does this have here ball cup hat red green blue".split()
QUESTIONS = ["What color is the ball?", "Is the zebra's cup RED?", "hat " * 20 + "is this blue?"]

HEAD = {"hidden_size": 16, "classifier_size": 16}
OVER_WORDS = HEAD | {"encoder_size": 8, "embedding_size": 6}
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
RECIPE = {"epochs": 6, "batch_size": 16, "learning_rate": 0.02, "precision": "fp32"}


def write_data(folder, image_name):
    Path(folder).mkdir()
    for split, images in ("train", range(24)), ("test", range(24, 30)):
        rows = []
        for image in images:
            rng = random.Random(image)
            thing, asked, color = rng.choice(["ball", "cup", "hat"]), rng.choice(list(COLORS)), list(COLORS)[image % 3]
            asks = [
                (f"What color is the {thing}?", color, f"g{image}", False),
                (f"Which color does this {thing} have?", color, f"g{image}", True),
                (f"Is the {thing} {asked} here?", "yes" if asked == color else "no", None, False),
            ]
            for k, values in enumerate(asks):
                row = {"question_id": image * 10 + k, "image": image_name(image)}
                rows.append(row | dict(zip(["question", "answer", "group", "is_rephrasing"], values, strict=True)))
        Path(folder, f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_inputs():
    Path("photos").mkdir()
    for image in range(30):
        noise = np.random.default_rng(image).integers(-25, 25, (6, 8, 3))
        Image.fromarray((list(COLORS.values())[image % 3] + noise).astype(np.uint8)).save(f"photos/{image}.png")
    write_data("data", lambda image: f"{image}.png")
    write_data("data-with-folders", lambda image: f"photos/{image}.png")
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


class StopAfterAnEpoch(logging.Handler):
    def emit(self, record):
        if record.getMessage().startswith("Epoch 2 "):
            signal.raise_signal(signal.SIGINT)


def interrupted_run():
    logger, handler = logging.getLogger("updn"), StopAfterAnEpoch()
    logger.setLevel("INFO")
    logger.addHandler(handler)
    try:
        updn.train(**options("gru"), output="interrupted")
    except KeyboardInterrupt:
        return options("gru")
    finally:
        logger.removeHandler(handler)
    raise AssertionError("The run was not interrupted.")


def write_outputs():
    store = updn.build_features("photos", "store", "vision")
    features, boxes = store[25]
    expected = {"questions": QUESTIONS, "digest": store.digest, "features": features.tolist(), "boxes": boxes.tolist()}
    expected["models"] = {}
    for variant in VARIANTS:
        updn.train(**options(variant), output=f"models/{variant}")
        model, processor = updn.load_model(f"models/{variant}")
        with torch.no_grad():
            logits = model(**processor(text=QUESTIONS, visual_feats=features, visual_pos=boxes)).logits
        scores = updn.evaluate(f"models/{variant}", "data", "store", probes=True)
        expected["models"][variant] = {"logits": logits.tolist(), "evaluate": scores}
    expected["ask"] = updn.ask("models/gru", "photos/25.png", QUESTIONS[0])
    expected["push"] = updn.push_to_hub("models/gru", "me/model", dry_run=True)
    updn.train(**options("gru") | {"data": "data-with-folders"}, output="run-with-folders")
    expected["interrupted"] = interrupted_run()
    updn.split_changing_priors("data", "split")
    expected["split"] = {name: split.to_dict() for name, split in updn.load_questions("split").items()}
    plan = {"variants": ["gru", "gat"], "seeds": [0, 1], "set": OVER_WORDS, "word_vectors": "none"} | RECIPE
    Path("plan.yaml").write_text(json.dumps(plan))
    updn.run_study("plan.yaml", "study", ["data"], features="store")
    expected["push_study"] = updn.push_to_hub("study", "me/study", dry_run=True)
    Path("expected.json").write_text(json.dumps(expected))


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
    return member


if __name__ == "__main__":
    assert not hasattr(updn, "predict") and Path(updn.__file__).with_name("asking.py").exists(), "Run it on 0.1.0."
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as cache:
        os.environ["UPDN_CACHE"] = cache
        os.chdir(root)
        write_inputs()
        write_outputs()
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for path in sorted(path for path in Path().rglob("*") if path.is_file()):
                if path.name == "settings.json":
                    path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
                assert root.encode() not in path.read_bytes(), path
                archive.add(path, filter=anonymous)
