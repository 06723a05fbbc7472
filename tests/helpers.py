"""Small generated inputs, and ways to run the command."""

import json
import os
import random
import socket
import subprocess
import sys

import numpy as np
import torch
import transformers
from accelerate import Accelerator
from PIL import Image
from tokenizers import Tokenizer, models

from updn.configuration import get_variant
from updn.data.features.store import FeatureStore, Regions, checked, writing_store
from updn.data.split import Split
from updn.data.vocabulary import SoftTargets
from updn.factory.creation import create_model
from updn.training.feed import Feed
from updn.training.objectives.base import make_objective
from updn.training.step import Loss, Step

COLORS = {"red": (220, 30, 30), "green": (30, 160, 60), "blue": (30, 60, 220)}
THINGS = ["ball", "cup", "hat", "box"]
WORDS = "what color is the this it how many a are there of which does have here red green blue ball cup hat box".split()
ANSWERS = ["red", "green", "blue", "yes", "no", "2"]
TINY = {"hidden_size": 32, "encoder_size": 16, "embedding_size": 12}


def color_of(image):
    return list(COLORS)[image % 3]


def photo(image, size=(64, 48)):
    noise = np.random.default_rng(image).integers(-25, 25, (size[1], size[0], 3))
    return Image.fromarray((np.array(COLORS[color_of(image)]) + noise).astype(np.uint8))


def records(images):
    """Three questions for each image, the first two of them rephrasings. The answers need the image."""
    rows = []
    for image in images:
        rng = random.Random(image)
        thing, asked, color = rng.choice(THINGS), rng.choice(list(COLORS)), color_of(image)
        for k, (question, answer, group) in enumerate(
            [
                (f"What color is the {thing}?", color, f"g{image}"),
                (f"Which color does this {thing} have?", color, f"g{image}"),
                (f"Is the {thing} {asked} here?", "yes" if asked == color else "no", None),
            ]
        ):
            row = {"question_id": image * 10 + k, "image_id": image, "question": question, "answer": answer}
            rows.append(row | {"group": group, "is_rephrasing": k == 1})
    return rows


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_store(path, images, width=8, name="made-up", counts=(3, 4, 5)):
    """Features that show each image's colour, with varying numbers of regions."""
    with writing_store(path) as writer:
        for image in images:
            rng = np.random.default_rng(image)
            features = rng.normal(0, 0.3, (rng.choice(counts), width))
            features[:, image % 3] += 2
            boxes = np.sort(rng.random((len(features), 2, 2)), axis=1).reshape(-1, 4)
            writer.add(str(image), "test", str(image), checked(Regions(features, boxes), "test"))
        writer.finish({"name": name, "width": width})
    return path


def write_siglip(folder):
    """A random SigLIP, whose text tower reads letter by letter."""
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    letters = {letter: place for place, letter in enumerate(["<pad>", "?", *"abcdefghijklmnopqrstuvwxyz0123456789"])}
    text = {"vocab_size": len(letters), "max_position_embeddings": 24, "bos_token_id": None, "eos_token_id": None}
    vision = {"image_size": 48, "patch_size": 4}
    model = transformers.SiglipModel(transformers.SiglipConfig(text_config=sizes | text, vision_config=sizes | vision))
    model.save_pretrained(folder)
    backend = Tokenizer(models.BPE(letters, [], unk_token="?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>").save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))


def tiny_fields(variant, checkpoints):
    """Config fields that make any row of the variant table small."""
    row = get_variant(variant)
    defaults = row.model_class.config_class(**row.fields)
    fields = {name: value for name, value in TINY.items() if hasattr(defaults, name)}
    if hasattr(defaults, "encoder_name"):
        fields["encoder_name"] = str(checkpoints / ("lxmert" if "lxmert" in defaults.encoder_name else "bert"))
        fields["num_layers"] = min(defaults.num_layers or 2, 2)
    return fields | ({"vision_layers": 1, "cross_layers": 2} if row.encoder == "lxmert" else {})


def tiny_model(variant, checkpoints, origin=None, **fields):
    """A grounded one, such as "grounded" or "gat+grounded", is for the store `checkpoints / "shared"`."""
    torch.manual_seed(0)
    origin = origin or {"name": "bottom-up", "width": 2048}
    if variant.endswith("grounded"):
        variant, store = variant.partition("+")[0], FeatureStore(checkpoints / "shared")
        origin, fields = store.origin, {"grounded": True, "store": store} | fields
    model, processor = create_model(variant, ANSWERS, origin, WORDS, **tiny_fields(variant, checkpoints) | fields)
    return model.eval(), processor


def make_step(model, examples, recipe, objective="bce", fixed=False, precision="fp32", **constants):
    """The step that `updn train` would take on these examples."""
    feed = Feed(model, examples, SoftTargets(Split("train", examples.table).references, ANSWERS), precision, fixed)
    made = make_objective(objective, constants)
    torch.manual_seed(0)
    made.setup(model, feed.training_set)
    return Step(Accelerator(), Loss(model, made), feed, recipe, precision, seed=0)


def flags(**options):
    """Python options as command-line words."""
    words = []
    for name, value in options.items():
        items = [f"{key}={item}" for key, item in value.items()] if isinstance(value, dict) else [value]
        words += [word for item in items for word in (f"--{name.replace('_', '-')}", str(item))]
    return words


def python(*arguments, env=None, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def two_ranks(module, *arguments):
    """`accelerate launch` with two real CPU processes. `--cpu` would silently start one."""
    launch = ["--multi_gpu", "--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    env = {
        "ACCELERATE_USE_CPU": "true",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": loopback,
        "CUDA_VISIBLE_DEVICES": "",
    }
    return python("-m", "accelerate.commands.launch", *launch, "-m", module, *arguments, env=env)
