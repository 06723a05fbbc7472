"""A user's own encoder, model, objective and scoring head, each from one file outside the package."""

import json

import pytest
import torch
from helpers import flags, python
from safetensors.torch import load_file
from torch import nn

import updn
from updn import UpdnError
from updn.factory.plugins import plugin_hashes

MINE = """\
import torch
from torch import nn
import updn
from parts import masked_mean as mean

SECRET = "needed by nothing that is saved"
SCALE = 2


class Mean(nn.Module):
    def __init__(self, config, width: int = 24, act="tanh"):
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.embedding_size)
        self.project, self.output_size, self.act = nn.Linear(config.embedding_size, width), width, getattr(torch, act)
        self.register_buffer("offset", torch.linspace(0, 1, width), persistent=False)

    def forward(self, input_ids, attention_mask):
        return self.act(self.project(mean(self.words(input_ids), attention_mask))) * SCALE + self.offset


class Sharp(updn.Objective):
    power: float = 2

    def forward(self, model, batch):
        logits = model(**batch.inputs).logits
        each = nn.functional.binary_cross_entropy_with_logits(logits, batch.labels, reduction="none")
        return (each * (batch.labels - logits.sigmoid()).abs() ** self.power).sum(1)


class Shift(nn.Module):
    def __init__(self, config, by):
        super().__init__()
        self.by = by

    def forward(self, logits, question, joint, inputs):
        return logits + self.by


class Shifted(updn.Objective):
    def setup(self, model, data):
        model.add_scorer(Shift, by=100)
"""
PARTS = """\
def masked_mean(vectors, mask):
    return (vectors * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
"""
WHOLE = """\
from torch import nn
from updn.configuration.base import WordsConfig
from updn.modeling import VqaModel


class Sum(VqaModel):
    config: WordsConfig

    def __init__(self, config):
        super().__init__(config)
        self.words = nn.Embedding(config.vocab_size, config.visual_feat_dim)
        self.last = nn.Linear(config.visual_feat_dim, config.num_labels)
        self.post_init()

    answer_layer = property(lambda self: self.last)

    def embed_question(self, input_ids, attention_mask):
        return (self.words(input_ids) * attention_mask[..., None]).sum(1)

    def answer(self, inputs):
        question, regions = self.embed_question(**inputs.text), inputs.per_question(inputs.regions)
        joint = question * regions[:, 0]
        return self.last(joint), question, joint, regions[..., 0].softmax(1)
"""
WITHOUT_UPDN = """
import json, sys, torch
sys.modules["updn"] = None
from transformers import AutoModelForVisualQuestionAnswering as Auto, AutoProcessor
found = []
for folder in sys.argv[1:]:
    model, processor = (auto.from_pretrained(folder, trust_remote_code=True) for auto in (Auto, AutoProcessor))
    found.append(model(**processor(text="what color is the cup", visual_feats=torch.ones(3, 8))).logits.tolist())
print(json.dumps(found))
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    for name, code in ("mine", MINE), ("parts", PARTS), ("whole", WHOLE):
        (tmp_path / "code" / f"{name}.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "code" / "mine.py"


@pytest.fixture
def quick(options):
    return options | {"set": {"hidden_size": 32, "embedding_size": 12}}


def test_plugins_train_and_load_only_when_trusted(mine, quick, world, tmp_path, cli):
    chosen = {"variant": f"{mine}:Mean", "objective": "code/mine.py:Sharp", "objective_set": {"power": 1.5}}
    chosen |= {"set": quick["set"] | {"width": 20}, "epochs": 8}
    cli("train", *flags(**quick | chosen, output="run"))
    record = json.loads((tmp_path / "run" / "results.json").read_text())
    assert record["splits"]["test"]["by_answer_type"]["other"] > 90 and str(tmp_path) not in json.dumps(record)
    assert "--variant mine.py:Mean" in record["command"] and "--objective-set power=1.5" in record["command"]
    assert record["plugins"] == plugin_hashes(chosen["variant"], chosen["objective"])
    assert (tmp_path / "run" / "private" / "plugins" / "mine.py").read_text() == MINE
    assert not [path for path in tmp_path.glob("run/*.py") if "SECRET" in path.read_text()]

    mine.unlink()
    with pytest.raises(UpdnError, match="--trust-remote-code"):
        updn.load_model("run")
    assert updn.load_model("run", trust_remote_code=True)[0].encoder.project.out_features == 20
    again = updn.evaluate("run", world.data, world.store, trust_remote_code=True)
    assert again["accuracy"] == record["splits"]["test"]["accuracy"]
    tuned = updn.train(**quick | {"variant": None}, init="run", trust_remote_code=True, output="tuned")
    assert tuned["variant"] == "mine.py:Mean" and updn.load_model("tuned", trust_remote_code=True)


def test_each_kind_of_plugin_loads_without_updn(mine, quick, tmp_path):
    choices = [
        {"variant": f"{mine}:Mean", "objective": f"{mine}:Shifted"},
        {"variant": "gru", "objective": f"{mine}:Shifted"},
        {"variant": f"{mine}:Mean", "objective": "rmlvqa"},
        {"variant": "code/whole.py:Sum", "set": {}},
    ]
    folders, expected = [tmp_path / f"run{number}" for number in range(len(choices))], []
    for folder, chosen in zip(folders, choices, strict=True):
        updn.train(**quick | chosen, output=folder)
        model, processor = updn.load_model(folder, trust_remote_code=True)
        expected.append(model(**processor(text="what color is the cup", visual_feats=torch.ones(3, 8))).logits)
    assert [bool(logits.min() > 50) for logits in expected] == [True, True, False, False]
    found = json.loads(python("-c", WITHOUT_UPDN, *folders).stdout)
    torch.testing.assert_close(list(map(torch.tensor, found)), expected, atol=1e-4, rtol=0)


def test_classes_and_installed_modules_are_plugins_too(mine, quick, tmp_path, monkeypatch):
    size = 10

    class First(nn.Module):
        def __init__(self, config):
            super().__init__()
            self.words, self.output_size = nn.Embedding(config.vocab_size, size), size

        def forward(self, input_ids, attention_mask):
            return self.words(input_ids[:, 0])

    class Same(updn.Objective):
        pass

    for name, objective in ("same", Same), ("bce", "bce"):
        updn.train(**quick | {"variant": First}, objective=objective, output=name)
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("same", "bce")))
    assert updn.load_model("same", trust_remote_code=True)[0].encoder.output_size == 10
    monkeypatch.syspath_prepend(mine.parent)
    (tmp_path / "run.yaml").write_text("objective: mine:Sharp\nobjective-set: {power: 1}\n")
    assert updn.train("run.yaml", **quick, output="installed")["objective"] == "mine:Sharp"


def test_the_hash_follows_the_code_and_the_files_that_it_imports(mine):
    hashes = [plugin_hashes(f"{mine}:Mean", "bce") for _ in range(2)]
    for path in mine, mine.with_name("parts.py"):
        path.write_text(path.read_text().replace("sum(1)", "mean(1)"))
        hashes.append(plugin_hashes(f"{mine}:Mean", "bce"))
    assert hashes[0] == hashes[1] and len({found["variant"] for found in hashes}) == 3


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("SCALE = 2", "SCALE = (2", r"mine\.py, line 7: SyntaxError"),
        ("import updn", "import updnn", r"mine\.py, line 3: ModuleNotFoundError"),
        ("config.vocab_size", "config.vocab", r"mine\.py, line 13: AttributeError"),
        ("self.words(input_ids), attention_mask", "input_ids, attention_mask", r"parts\.py, line 2: RuntimeError"),
        ("self.output_size, self.act", "self.size, self.act", r"mine\.py, line 10: Mean must set `self.output_size`"),
        ("width), width,", "width), 5,", r"line 10: Mean must return .* \(2, 5\), not \(2, 24\)"),
        ("self.power).sum(1)", "self.pwer).sum(1)", r"mine\.py, line 27: AttributeError"),
        ("self.power).sum(1)", "self.power).sum()", r"mine\.py, line 21: Sharp must return the loss of each question"),
        ("def forward(self, model, batch)", "def forward(self, batch)", r"mine\.py, line 21: Sharp needs `forward"),
        ("Sharp(updn.Objective)", "Sharp", r"line 21: Sharp must be a subclass of updn\.Objective"),
        ("class Sharp", "class Sharper", "Did you mean 'Sharper'"),
    ],
)
def test_a_mistake_gets_its_own_file_and_line(right, wrong, message, mine, quick):
    mine.write_text(MINE.replace(right, wrong))
    with pytest.raises(UpdnError, match=message):
        updn.train(**quick | {"variant": f"{mine}:Mean", "objective": f"{mine}:Sharp"}, output="run")
