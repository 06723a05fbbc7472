"""What makes two runs the same run, when studies are resumed and when seeds are averaged."""

import shutil

import pytest
from helpers import TINY
from studying import ONE, stamps

import updn
from updn import UpdnError

WIDE = """
import torch
class Bag(torch.nn.Module):
    def __init__(self, config, width: int = 8):
        super().__init__()
        self.words, self.output_size = torch.nn.Embedding(config.vocab_size, width), width
    def forward(self, input_ids, attention_mask):
        return (self.words(input_ids) * attention_mask[..., None]).sum(1)
"""


def test_a_study_notices_other_weights_under_the_same_init(options, world, tmp_path):
    def study(**more):
        plan = ONE | {"variants": [{"init": tmp_path / "start"}], "set": {}}
        return updn.run_study(plan, tmp_path / "out", [world.data], features=world.store, **more)

    updn.train(**options, output=tmp_path / "start")
    assert not study()["failures"] and study(dry_run=True)["planned"][0]["state"] == "finished"
    updn.train(**options, seed=1, output=tmp_path / "start", overwrite=True)
    with pytest.raises(UpdnError, match="trained with other init weights"):
        study()
    before = stamps(tmp_path / "out")
    assert not study(overwrite=True)["failures"] and stamps(tmp_path / "out") != before
    shutil.rmtree(tmp_path / "start")
    assert study(dry_run=True)["planned"][0]["state"] == "finished"


def test_a_study_notices_other_word_vectors_in_the_same_file(world, tmp_path):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("color" + " 0.5" * 12 + "\n")
    arguments = ONE | {"word_vectors": vectors}, tmp_path / "out", [world.data]
    assert not updn.run_study(*arguments, features=world.store)["failures"]
    vectors.write_text(vectors.read_text())
    assert updn.run_study(*arguments, features=world.store, dry_run=True)["planned"][0]["state"] == "finished"
    vectors.write_text("color" + " 0.7" * 12 + "\n")
    with pytest.raises(UpdnError, match="trained with other word vectors"):
        updn.run_study(*arguments, features=world.store)


def test_an_objectives_width_is_not_the_encoders(options, world, tmp_path):
    (tmp_path / "wide.py").write_text(WIDE)
    shared = options | {"variant": f"{tmp_path}/wide.py:Bag", "objective": "rubi", "epochs": 1}
    shared["set"] = {"hidden_size": TINY["hidden_size"], "width": 6}
    for seed, width in enumerate([4, 4, 16]):
        updn.train(**shared, objective_set={"width": width}, seed=seed, output=tmp_path / "runs" / str(seed))
    assert [(model["name"], model["seeds"]) for model in updn.compare([tmp_path / "runs"])["models"]] == [
        ("Bag+rubi (objective_set.width=4)", 2),
        ("Bag+rubi (objective_set.width=16)", 1),
    ]

    plan = ONE | {"variants": [shared["variant"]], "objectives": ["rubi"]}
    plan |= {"set": {"width": [6, 8]}, "objective_set": {"width": [4, 16]}}
    planned = updn.run_study(plan, tmp_path / "out", [world.data], dry_run=True)["planned"]
    assert len({run["run"] for run in planned}) == 4 and "set.width=6, objective_set.width=16" in planned[1]["model"]
