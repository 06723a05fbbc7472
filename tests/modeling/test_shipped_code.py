"""A saved model works where updn is not installed."""

import json
import re

import pytest
import torch
from helpers import python, tiny_model

from updn import FeatureStore
from updn.configuration import VARIANTS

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


@pytest.mark.parametrize(
    ("origin", "part"), [({}, None), ({"kind": "patch"}, "patches"), ({"kind": "patch", "shared": 4}, "shared")]
)
def test_a_model_ships_only_the_code_that_it_uses(origin, part, checkpoints, tmp_path):
    for saved in tiny_model("gru", checkpoints, {"name": "some", "width": 8} | origin):
        saved.save_pretrained(tmp_path)
    code = {path.stem: path.read_text() for path in tmp_path.glob("*.py")}
    optional = [name for name in code if re.search("encoders|scorers|grounding|detr|shared|patches", name)]
    assert sorted(optional) == ["modeling_encoders_gru", *[f"modeling_vision_{part}"] * bool(part)]
    assert not re.search(r"is_cpu|autograd", "".join(code.values()))
    assert sum(len(text.splitlines()) for text in code.values()) <= 1200
