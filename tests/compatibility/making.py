"""What the releases' make scripts share. It runs on each of those releases, so it uses only public names."""

import json
import logging
import os
import random
import signal
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import updn

COLORS = {"red": (220, 30, 30), "green": (30, 160, 60), "blue": (30, 60, 220)}
WORDS = "what which color is the does this have here ball cup hat red green blue".split()
QUESTIONS = ["What color is the ball?", "Is the zebra's cup RED?", "hat " * 20 + "is this blue?"]

HEAD = {"hidden_size": 16, "classifier_size": 16}
OVER_WORDS = HEAD | {"encoder_size": 8, "embedding_size": 6}
RECIPE = {"epochs": 6, "batch_size": 16, "learning_rate": 0.02, "precision": "fp32"}


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_photos():
    Path("photos").mkdir()
    for image in range(30):
        noise = np.random.default_rng(image).integers(-25, 25, (6, 8, 3))
        Image.fromarray((list(COLORS.values())[image % 3] + noise).astype(np.uint8)).save(f"photos/{image}.png")


def question_rows(images, image_folder=""):
    rows = []
    for image in images:
        rng = random.Random(image)
        thing = rng.choice(["ball", "cup", "hat"])
        asked = rng.choice(list(COLORS))
        color = list(COLORS)[image % 3]
        asks = [
            (f"What color is the {thing}?", color, f"g{image}", False),
            (f"Which color does this {thing} have?", color, f"g{image}", True),
            (f"Is the {thing} {asked} here?", "yes" if asked == color else "no", None, False),
        ]
        for k, values in enumerate(asks):
            row = {"question_id": image * 10 + k, "image": f"{image_folder}{image}.png"}
            rows.append(row | dict(zip(["question", "answer", "group", "is_rephrasing"], values, strict=True)))
    return rows


def write_data(folder, image_folder=""):
    Path(folder).mkdir()
    write_jsonl(f"{folder}/train.jsonl", question_rows(range(24), image_folder))
    write_jsonl(f"{folder}/test.jsonl", question_rows(range(24, 30), image_folder))


def describe_store(store):
    features, boxes = store[25]
    return {"digest": store.digest, "features": features.tolist(), "boxes": boxes.tolist()}


def logits(model, processor):
    """The model's logits for `QUESTIONS` about one image of the store in the working folder."""
    features, boxes = updn.FeatureStore("store")[25]
    with torch.no_grad():
        return model(**processor(text=QUESTIONS, visual_feats=features, visual_pos=boxes)).logits


class StopAfterTwoEpochs(logging.Handler):
    def emit(self, record):
        if record.getMessage().startswith("Epoch 2 "):
            signal.raise_signal(signal.SIGINT)


def write_interrupted_run(options, output):
    logger = logging.getLogger("updn")
    handler = StopAfterTwoEpochs()
    logger.setLevel("INFO")
    logger.addHandler(handler)
    try:
        updn.train(**options, output=output)
    except KeyboardInterrupt:
        return
    finally:
        logger.removeHandler(handler)
    raise AssertionError("The run was not interrupted.")


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def make_archive(path, write_files):
    """Pack what `write_files` writes to an empty working folder, with paths made relative to that folder."""
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory() as cache:
        local_paths = [root, cache, sys.prefix, str(Path(updn.__file__).parent), str(Path(__file__).parent)]
        os.environ["UPDN_CACHE"] = cache
        os.chdir(root)
        write_files()
        with tarfile.open(path, "w:xz", preset=9) as archive:
            for file in sorted(file for file in Path().rglob("*") if file.is_file()):
                if file.name == "settings.json":
                    file.write_text(file.read_text().replace(f"{Path.cwd()}/", ""))
                assert not any(local.encode() in file.read_bytes() for local in local_paths), file
                archive.add(file, filter=anonymous)
