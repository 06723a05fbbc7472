"""A user's own encoder, model, objective and scoring head, each from one file outside the package."""

import importlib
import json
import shutil
import sys

import pytest
import torch
from helpers import flags, python
from safetensors.torch import load_file
from torch import nn
from transformers import AutoModelForVisualQuestionAnswering, pipeline

import updn
from updn import UpdnError
from updn.factory.plugins import plugin_hashes
from updn.modeling import create_model

MINE = """\
import torch
from torch import nn
import updn
from parts import masked_mean as mean

SETTINGS = {"scale": 0}
SETTINGS.update(scale=2)


class Mean(nn.Module):
    def __init__(self, config, width: int = 24, act="tanh"):
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.embedding_size)
        self.project, self.output_size, self.act = nn.Linear(config.embedding_size, width), width, getattr(torch, act)
        self.register_buffer("offset", torch.linspace(0, 1, width), persistent=False)

    def forward(self, input_ids, attention_mask):
        return self.act(self.project(mean(self.words(input_ids), attention_mask))) * SETTINGS["scale"] + self.offset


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
BAG = """\
from torch import nn

import parts


class Bag(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.words, self.output_size = nn.Embedding(config.vocab_size, 8), 8

    def forward(self, input_ids, attention_mask):
        return parts.masked_mean(self.words(input_ids), attention_mask)
"""
# In another folder, with a neighbour that has the name of the encoder's.
HEAD = """\
from torch import nn


class Lift(nn.Module):
    def __init__(self, config):
        super().__init__()

    def forward(self, logits, question, joint, inputs):
        from parts import HEIGHT

        return logits + HEIGHT
"""
LOSS = """\
import updn
from head import Lift


class Lifted(updn.Objective):
    def setup(self, model, data):
        model.add_scorer(Lift)
"""
LOADING = """
import json, sys, torch
if sys.argv[1] == "without updn":
    sys.modules["updn"] = None
from transformers import AutoModelForVisualQuestionAnswering as Auto, AutoProcessor, pipeline
found = []
for number, name in enumerate(sys.argv[2:]):
    for auto in Auto, AutoProcessor:
        auto.from_pretrained(name, trust_remote_code=True).save_pretrained(f"again{number}")
    for source in name, f"again{number}":
        vqa = pipeline("visual-question-answering", model=source, trust_remote_code=True, device="cpu")
        inputs = vqa.processor(text="what color is the cup", visual_feats=torch.ones(3, 8))
        found.append(vqa.model(**inputs).logits.tolist())
print(json.dumps(found))
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    files = {
        "code/mine": MINE,
        "code/parts": PARTS,
        "code/whole": WHOLE,
        "code/bag": BAG,
        "code/masked_mean": "UNUSED = 1",
    }
    files |= {"other/head": HEAD, "other/loss": LOSS, "other/parts": "HEIGHT = 100"}
    for name, code in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").write_text(code)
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
    saved = {path.name: path.read_text() for path in tmp_path.glob("run/plugins/model/*")}
    assert saved == {"mine.py": MINE, "parts.py": PARTS}

    mine.unlink()
    with pytest.raises(UpdnError, match="--trust-remote-code"):
        updn.load_model("run")
    assert updn.load_model("run", trust_remote_code=True)[0].encoder.project.out_features == 20
    given = flags(data=world.data, features=world.store)
    again = json.loads(python("-m", "updn", "evaluate", "run", *given, "--trust-remote-code", "--json").stdout)
    assert again["accuracy"] == record["splits"]["test"]["accuracy"]
    tuned = updn.train(**quick | {"variant": None}, init="run", trust_remote_code=True, output="tuned")
    assert tuned["variant"] == "mine.py:Mean" and updn.load_model("tuned", trust_remote_code=True)


def logits_of(name):
    model, processor = updn.load_model(name, trust_remote_code=True)
    return model(**processor(text="what color is the cup", visual_feats=torch.ones(3, 8))).logits


@pytest.mark.parametrize(
    ("process", "choices"),
    [
        (
            "without updn",
            [
                ("code/bag.py:Bag", "other/loss.py:Lifted"),
                ("gru", "other/loss.py:Lifted"),
                ("code/bag.py:Bag", "rmlvqa"),
            ],
        ),
        (
            "with updn",
            [
                ("code/mine.py:Mean", "code/mine.py:Shifted"),
                ("code/whole.py:Sum", "other/loss.py:Lifted"),
                ("code/whole.py:Sum", "bce"),
            ],
        ),
    ],
)
def test_a_saved_plugin_needs_only_what_its_files_import(process, choices, mine, quick, hub, tmp_path):
    names, expected = [], []
    for number, (variant, objective) in enumerate(choices):
        run = f"run{number}"
        updn.train(**quick | {"variant": variant, "set": {"embedding_size": 12}}, objective=objective, output=run)
        updn.push_to_hub(run, f"me/{run}")
        torch.testing.assert_close(logits_of(f"me/{run}"), logits_of(run))
        names += [run, f"me/{run}"]
        expected += [logits_of(run)] * 4
        for load in updn.load_model, AutoModelForVisualQuestionAnswering.from_pretrained:
            with pytest.raises(UpdnError, match="trust_remote_code=True"):
                load(run)
    assert [bool(logits.min() > 50) for logits in expected[::4]] == [True, True, False]
    shutil.rmtree("code")
    shutil.rmtree("other")
    found = json.loads(python("-c", LOADING, process, *names, env=hub.env).stdout)
    torch.testing.assert_close(list(map(torch.tensor, found)), expected, atol=1e-4, rtol=0)
    updn.train(**quick | {"variant": None, "set": {}}, init="again2", trust_remote_code=True, output="tuned")
    assert logits_of("tuned").max() < 50  # The scoring head stays behind.


def test_a_push_lists_the_plugins_files_first_and_leaves_out_the_objective(mine, quick, hub, cli, caplog):
    updn.train(**quick | {"variant": "code/bag.py:Bag"}, objective="other/loss.py:Lifted", output="run")
    whole = {"plugins/model/bag.py": BAG, "plugins/model/parts.py": PARTS}
    whole |= {"plugins/scorer/head.py": HEAD, "plugins/scorer/parts.py": "HEIGHT = 100"}
    assert cli("push", "run", "me/model", "--dry-run").split()[4:8] == list(whole)
    hub.fault = ("repos/create", 403)
    with pytest.raises(UpdnError, match="may not write"):
        updn.push_to_hub("run", "me/model")
    assert ", ".join(whole) in caplog.text
    hub.fault = None
    updn.push_to_hub("run", "me/model")
    updn.load_model("run", trust_remote_code=True)[0].push_to_hub("me/own")
    files = hub.files["me/model"]
    assert {name: files[name].decode() for name in files if name.startswith("plugin")} == whole
    assert set(hub.files["me/own"]) == set(files) and not any(b"class Lifted" in content for content in files.values())


def test_only_a_class_that_is_saved_needs_a_file(mine, quick, tmp_path):
    class Local(nn.Module):
        def __init__(self, config):
            super().__init__()

    class Same(updn.Objective):
        pass

    class Scoring(updn.Objective):
        def setup(self, model, data):
            model.add_scorer(Local)

    scripted = type("Scripted", (nn.Module,), {"__module__": "__main__"})
    for chosen in {"variant": Local}, {"variant": scripted}, {"objective": Scoring}:
        with pytest.raises(UpdnError, match="Move it to the top level of a file"):
            updn.train(**quick | chosen, output="refused")
        assert not list(tmp_path.glob("refused/**/*.pt"))
    for name, objective in ("same", Same), ("bce", "bce"):
        updn.train(**quick, objective=objective, output=name)
    torch.testing.assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("same", "bce")))
    assert not (tmp_path / "same" / "plugins").exists()


def test_the_running_scripts_encoder_is_refused_however_it_is_named(mine):
    script = mine.with_name("script.py")
    ending = """
if __name__ == "__main__":
    from updn.modeling import create_model

    for variant in Bag, "__main__:Bag", f"{__file__}:Bag":
        try:
            create_model(variant, ["yes", "no"], {"name": "some", "width": 8})
        except ValueError as error:
            print(error)
"""
    script.write_text(BAG + ending)
    assert python(script).stdout.count("Move it to the top level of a file") == 3


def test_a_grounded_plugin_opens_in_the_installed_pipeline(mine, quick, checkpoints):
    chosen = {"variant": f"{mine}:Mean", "features": checkpoints / "shared", "set": quick["set"] | {"grounded": True}}
    updn.train(**quick | chosen, output="run")
    asked = str(checkpoints / "photos" / "0.png"), "What color is the ball?"
    (expected,) = updn.ask("run", *asked, trust_remote_code=True)
    (found,) = pipeline("updn-vqa", model="run", trust_remote_code=True, device="cpu")(*asked, top_k=1)
    assert found["answer"] == expected["answers"][0]["answer"]
    assert found["score"] == pytest.approx(expected["answers"][0]["score"], abs=0.02)
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        pipeline("updn-vqa", model="run", device="cpu")


def test_classes_and_installed_modules_are_plugins_too(mine, quick, tmp_path, monkeypatch):
    (tmp_path / "code" / "__init__.py").touch()
    (tmp_path / "code" / "bag.py").write_text(BAG.replace("import parts", "from . import parts"))
    mine.write_text(MINE.replace("from parts", "from a_package.parts"))
    (tmp_path / "code").rename("a_package")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "run.yaml").write_text("objective: a_package.mine:Sharp\nobjective-set: {power: 1}\n")
    variants = {"class": importlib.import_module("a_package.bag").Bag, "module": "a_package.mine:Mean"}
    records = [updn.train("run.yaml", **quick | {"variant": variants[name]}, output=name) for name in variants]
    assert [record["variant"] for record in records] == ["bag.py:Bag", "a_package.mine:Mean"]
    assert records[0]["objective"] == "a_package.mine:Sharp"
    monkeypatch.setitem(sys.modules, "a_package", None)
    monkeypatch.setitem(sys.modules, "a_package.parts", None)
    assert logits_of("class").isfinite().all() and logits_of("module").isfinite().all()


def test_a_scripts_objective_is_known_by_its_code_and_the_globals_that_it_reads():
    def hashed(script):
        scope = {"__name__": "__main__", "updn": updn}
        exec(script + "\nclass Own(updn.Objective):\n  def phase(self, progress): return progress > start()", scope)
        return plugin_hashes(None, scope["Own"])["objective"]

    script = "START = 1\ndef start(): return START / 2"
    assert hashed(script) == hashed("SEEDS = 3\n" + script)
    assert len({hashed(script), hashed(script.replace("1", "3")), hashed(script.replace("2", "4"))}) == 3


@pytest.mark.parametrize("name", ["variant", "images", "store", "words", "answers", "plugin"])
@pytest.mark.parametrize("init", [False, True])
def test_set_refuses_what_is_not_a_field_to_change(name, init, options, run, world, tmp_path):
    start = {"variant": None, "init": run, "features": world.extracted} if init else {}
    with pytest.raises(UpdnError, match=f"Unknown updn-gat field '{name}'.*hidden_size"):
        updn.train(**options | start | {"set": {name: 5}}, output=tmp_path / "run")


def test_an_encoders_arguments_are_checked(mine):
    for fields, message in ({"width": "wide"}, "width must be of the type int"), ({"act": str(mine)}, "relative path"):
        with pytest.raises(UpdnError, match=message):
            create_model(f"{mine}:Mean", ["yes", "no"], {"name": "some", "width": 8}, **fields)


def test_the_hash_follows_the_code_and_the_files_that_it_imports(mine):
    hashes = [plugin_hashes(f"{mine}:Mean", "bce") for _ in range(2)]
    for path in mine, mine.with_name("parts.py"):
        path.write_text(path.read_text().replace("sum(1)", "mean(1)"))
        hashes.append(plugin_hashes(f"{mine}:Mean", "bce"))
    assert hashes[0] == hashes[1] and len({found["variant"] for found in hashes}) == 3


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("scale=2)", "scale=2", r"mine\.py, line 7: SyntaxError"),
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
