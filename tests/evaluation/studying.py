"""A small study, and ways to look at its folder."""

import json

from helpers import TINY

QUICK = {"epochs": 2, "batch_size": 32, "learning_rate": 0.02, "word_vectors": "none", "set": TINY}
ODD_NAME = "=a|b_<i>"
PLAN = {"variants": [{"variant": "gru", "name": "plain", "objectives": ["bce", "lmh"]}, "gat"], "base": "gat"}
PLAN |= {"seeds": [0, 1]} | QUICK
ONE = {"variants": ["gru"], "seeds": [0], "probes": False} | QUICK | {"epochs": 1}


def read(path):
    return json.loads(path.read_text("utf-8"))


def stamps(folder, pattern="*.safetensors"):
    return {path: path.stat().st_mtime_ns for path in folder.rglob(pattern)}
