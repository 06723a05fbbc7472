"""A saved model works where updn is not installed."""

import json
import re

import pytest
import torch
from helpers import python, tiny_model

from updn import FeatureStore
from updn.configuration import VARIANTS
from updn.modeling.shipping import code_files

WITHOUT_UPDN = """
import json, sys
sys.modules["updn"] = None
from transformers import AutoModelForVisualQuestionAnswering as Auto, AutoProcessor, pipeline

photo, question, *folders = sys.argv[1:]
found = {}
for folder in folders:
    model = Auto.from_pretrained(folder, trust_remote_code=True)
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    logits = model(**processor(text=[question], images=[photo])).logits
    model.save_pretrained(folder + "-again")
    processor.save_pretrained(folder + "-again")
    vqa = pipeline("visual-question-answering", model=folder + "-again", trust_remote_code=True, device="cpu")
    vqa.save_pretrained(folder + "-thrice")
    vqa = pipeline("visual-question-answering", model=folder + "-thrice", trust_remote_code=True, device="cpu")
    found[folder] = logits.tolist(), vqa(image=photo, question=question)[0]["score"]
print(json.dumps(found))
"""


def test_every_encoder_loads_and_saves_again_without_updn(checkpoints, world, tmp_path):
    photo, question, expected = world.photos / "3.png", "what color is the zebra", {}
    variants = {variant.encoder: variant.name for variant in reversed(VARIANTS.values())}
    variants["another"] = "gat+grounded"
    for variant in variants.values():
        model, processor = tiny_model(variant, checkpoints, FeatureStore(world.extracted).origin)
        if not variant.endswith("grounded"):
            processor.bundle = (str(world.extracted), {})
        model.save_pretrained(tmp_path / variant)
        processor.save_pretrained(tmp_path / variant)
        expected[str(tmp_path / variant)] = model(**processor(text=question, images=photo)).logits
    found = json.loads(python("-c", WITHOUT_UPDN, photo, question, *expected, cwd=tmp_path).stdout)
    assert len(found) == len(variants)
    for folder, (logits, score) in found.items():
        torch.testing.assert_close(torch.tensor(logits), expected[folder], atol=1e-4, rtol=0)
        assert abs(score - expected[folder].sigmoid().max()) < 1e-4


@pytest.mark.parametrize(("variant", "encoders"), [("gru", ["gru"]), ("gat", ["gat"]), ("mmt", ["bert", "mmt"])])
def test_the_stated_files_are_those_that_a_model_imports(variant, encoders, checkpoints, tmp_path):
    for saved in tiny_model(variant, checkpoints):
        saved.save_pretrained(tmp_path)
    code = {path.name: path.read_text() for path in sorted(tmp_path.glob("*.py"))}
    assert sorted(code_files(tmp_path)) == list(code)
    assert [name for name in code if name.startswith("modeling_encoders")] == [
        f"modeling_encoders_{name}.py" for name in encoders
    ]
    assert [name for name in code if "torch_geometric" in code[name]] == (
        ["modeling_encoders_gat.py"] if variant == "gat" else []
    )
    assert not re.search(r"is_cpu|autograd|^ *from updn", "".join(code.values()), re.MULTILINE)


def test_only_a_gat_imports_pytorch_geometric():
    code = """
import sys, updn.training.trainer
from updn.modeling import create_model
for variant in "gru", "gat":
    create_model(variant, ["yes", "no"], {"name": "some", "width": 8}, hidden_size=8)
    print("torch_geometric" in sys.modules)
"""
    assert python("-c", code).stdout.split() == ["False", "True"]
