"""A saved model works where updn is not installed."""

import json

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
    vqa = pipeline("visual-question-answering", model=folder + "-again", trust_remote_code=True)
    vqa.save_pretrained(folder + "-thrice")
    vqa = pipeline("visual-question-answering", model=folder + "-thrice", trust_remote_code=True)
    found[folder] = logits.tolist(), vqa(image=photo, question=question)[0]["score"]
    assert "torch_geometric" not in sys.modules or "gat" in folder
print(json.dumps(found))
"""


def test_every_encoder_loads_and_saves_again_without_updn(checkpoints, world, tmp_path):
    photo, question, expected = world.photos / "3.png", "what color is the ball", {}
    variants = {variant.encoder: variant.name for variant in reversed(VARIANTS.values())}
    for variant in sorted(variants.values(), key=lambda name: name == "gat"):
        model, processor = tiny_model(variant, checkpoints, FeatureStore(world.extracted).origin)
        processor.bundle = (str(world.extracted), {})
        model.save_pretrained(tmp_path / variant)
        processor.save_pretrained(tmp_path / variant)
        expected[str(tmp_path / variant)] = model(**processor(text=question, images=photo)).logits
    found = json.loads(python("-c", WITHOUT_UPDN, photo, question, *expected, cwd=tmp_path).stdout)
    assert len(found) == 7
    for folder, (logits, score) in found.items():
        torch.testing.assert_close(torch.tensor(logits), expected[folder], atol=1e-4, rtol=0)
        assert abs(score - expected[folder].sigmoid().max()) < 1e-4
