"""Cards, and pushing with the real client to a loopback stand-in."""

import json
import re
import shutil
import time

import pytest
from helpers import color_of, photo, python, records, write_jsonl
from huggingface_hub import ModelCard

import updn
from updn import UpdnError, load_model
from updn.data.tables.finding import is_public
from updn.evaluation.verdict import verdict_sentence
from updn.hub_cards.card import hub_name, render_card
from updn.hub_cards.publishing import model_files


def snippet(card):
    return re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]


def test_the_card_says_what_the_run_did(run):
    record, card = json.loads((run / "results.json").read_text()), ModelCard.load(run / "README.md")
    assert (card.data.pipeline_tag, card.data.library_name) == ("visual-question-answering", "transformers")
    assert card.data.license is None and card.data.datasets == ["data"]
    overall = {
        one.dataset_split: one.metric_value for one in card.data.eval_results if one.metric_name == "VQA accuracy"
    }
    assert overall == {name: round(entry["accuracy"], 2) for name, entry in record["splits"].items()}
    assert record["command"] in card.text and "162 questions about 54 images" in card.text
    test = record["splits"]["test"]
    figures = (
        f"{test['accuracy']:.1f} | {test['by_answer_type']['yes/no']:.1f} | – | {test['by_answer_type']['other']:.1f}"
    )
    assert f"\n| test of data | **this model** | 60 | {figures} |\n" in card.text
    assert "vision features" in card.text and "45.88" not in card.text and "PyTorch Geometric" in card.text


def test_the_cards_command_reproduces_the_run(run, world, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(world.data)
    (tmp_path / "features").symlink_to(world.extracted)
    cli(*json.loads((run / "results.json").read_text())["command"].split()[1:])
    assert (tmp_path / "run" / "model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()


def test_users_text_stays_text_and_a_base_model_is_named(run):
    record = json.loads((run / "results.json").read_text())
    record["data"]["name"] = "<b>x</b> | [y](z)"
    record["base_model"] = {"name": "google-bert/bert-base-uncased", "hub": True}
    card = ModelCard(render_card(record))
    assert "<b>" not in card.text and r"&lt;b&gt;x&lt;/b&gt; \| \[y\](z)" in card.text
    assert card.data.base_model == "google-bert/bert-base-uncased"


def test_the_card_gives_the_verdict_and_says_whether_scores_are_calibrated(run):
    record, gain = json.loads((run / "results.json").read_text()), {"difference": -4.1, "low": -6.0, "high": -2.2}
    verdict = {"split": "holdout", "over_prior": gain, "over_swapped": gain}
    card = render_card(record | {"verdict": verdict, "calibrated": False})
    assert verdict_sentence(verdict) in card and "not calibrated" in card
    card = render_card(record | {"verdict": None, "calibrated": True})
    assert "calibrated on the holdout" in card and "not calibrated" not in card


def test_the_snippet_for_imported_features_runs(options, tmp_path, monkeypatch, capsys):
    data = write_jsonl(tmp_path / "a.jsonl", records(range(9)))
    updn.train(**options | {"data": data, "holdout": 0}, output=tmp_path / "run")
    monkeypatch.chdir(tmp_path / "run")
    exec(snippet((tmp_path / "run" / "README.md").read_text()), {})
    assert capsys.readouterr().out.strip() in ("red", "green", "blue", "yes", "no")


def test_push_uploads_the_model_alone_and_it_loads_by_name(run_copy, hub, cli, tmp_path):
    (run_copy / "secret.py").write_text("x = 1")
    listed = cli("push", run_copy, "me/model", "--dry-run").split()[4:]
    assert not hub.files
    cli("push", run_copy, "me/model")
    files = hub.files["me/model"]
    assert hub.commits == ["me/model"] and hub.private["me/model"] and sorted(files) == listed
    assert not [name for name in files if "private" in name or "secret" in name]
    for content in files.values():
        assert str(tmp_path.parent).encode() not in content and b"is the ball" not in content

    photo(61).save(tmp_path / "photo.jpg")
    code = "import sys; sys.modules['updn'] = None\n" + snippet(files["README.md"].decode())
    code += "print(vqa('photo.jpg', 'What color is the cup?')[0]['answer'])"
    assert '"me/model"' in code
    assert python("-c", code, env=hub.env, cwd=tmp_path).stdout.split()[-1] == color_of(61)


PLUGIN = """
import torch


class Bag(torch.nn.Embedding):
    def __init__(self, config):
        super().__init__(config.vocab_size, 8)
        self.output_size = 8

    def forward(self, input_ids, attention_mask):
        return (super().forward(input_ids) * attention_mask[..., None]).sum(1)
"""


@pytest.mark.parametrize(("variant", "said"), [("grounded", "text tower"), ("mine.py:Bag", "its plug-in imports")])
def test_a_grounded_model_and_a_plug_in_are_pushed_whole(variant, said, world, checkpoints, hub, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    given = {"variant": str(tmp_path / variant), "word_vectors": "none"} if ":" in variant else {"variant": variant}
    run, small = tmp_path / "run", {"hidden_size": 16}
    updn.train(**given, data=world.data, features=checkpoints / "shared", output=run, epochs=1, set=small)
    updn.push_to_hub(run, "me/model")
    files = hub.files["me/model"]
    saved = {path.relative_to(run).as_posix() for path in run.rglob("*") if path.is_file()}
    assert set(files) == {name for name in saved if not name.startswith("private/")} - {"results.json"}
    assert said.encode() in files["README.md"] and not any(
        str(tmp_path.parent).encode() in one for one in files.values()
    )


def test_nothing_becomes_public_unasked(run, hub, cli):
    cli("push", run, "me/open", "--public")
    assert hub.private == {"me/open": False}
    assert "is public, so nothing was uploaded" in cli("push", run, "me/open", fails=True)
    assert len(hub.commits) == 1


@pytest.fixture(scope="module")
def telling(options, tmp_path_factory):
    """A study, one of whose training images has a name for an answer. Its models' names are not Latin."""
    root = tmp_path_factory.mktemp("telling")
    named = [{"image_id": 3, "question": f"Who is {word}?", "answer": "Ana Ruiz"} for word in ("this", "here")]
    rows = [*records(range(12)), *(row | {"question_id": 900 + n} for n, row in enumerate(named))]
    write_jsonl(root / "data" / "train.jsonl", rows)
    write_jsonl(root / "data" / "test.jsonl", records(range(12, 15)))
    plan = {"variants": [{"variant": "gat", "name": name} for name in ("模型甲", "模型乙")], "seeds": [0]}
    shared = {name: value for name, value in options.items() if name not in ("variant", "data")}
    assert not updn.run_study(plan, root / "study", [str(root / "data")], **shared, holdout=0)["failures"]
    return root / "study"


@pytest.mark.parametrize("way", ["run", "study", "model", "unrecorded"])
def test_a_public_push_stops_at_answers_that_only_one_image_has(way, telling, hub, tmp_path):
    run = shutil.copytree(next(telling.glob("runs/*/*/seed0")), tmp_path / "run")
    if way == "unrecorded":
        forget_rare_answers(run)

    def push(name, public, **options):
        if way == "model":
            return load_model(run)[0].push_to_hub(name, private=not public, **options)
        return updn.push_to_hub(telling if way == "study" else run, name, public=public, **options)

    with pytest.raises(UpdnError, match=r"such as 'Ana Ruiz', that only one .*--allow-rare-answers"):
        push("me/open", True)
    assert not hub.files
    push("me/closed", False)
    push("me/open", True, allow_rare_answers=True)
    assert hub.private == {name: "closed" in name for name in hub.commits}
    assert len(hub.private) == (4 if way == "study" else 2) and all(name.isascii() for name in hub.private)


def forget_rare_answers(run):
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | {"rare_answers": None}))


def test_answers_that_can_not_be_checked_are_not_published_unasked(run_copy, hub, cli):
    forget_rare_answers(run_copy)
    shutil.rmtree(run_copy / "private")
    assert "may have answers" in cli("push", run_copy, "me/model", "--public", "--dry-run", fails=True)
    with pytest.raises(UpdnError, match="may have answers"):
        load_model(run_copy)[0].push_to_hub("me/model", private=False)
    cli("push", run_copy, "me/model", "--public", "--allow-rare-answers")
    assert hub.private == {"me/model": False}


def test_only_the_named_data_sets_are_public(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vqav2").mkdir()
    assert [is_public(name) for name in ("vqa-cp-v2", "vqav2", "me/data")] == [True, False, False]


def test_names_become_distinct_hub_names(run):
    assert [hub_name(name) for name in ("gru + bce", "modèle")] == ["gru-bce", "modele"]
    names = {hub_name("модель 1"), hub_name("сеть 1"), hub_name("a+b", True), hub_name("a-b", True), hub_name("?")}
    assert len(names) == 5 and all(re.fullmatch(r"[a-z0-9][a-z0-9-]+", name) for name in names)
    with pytest.raises(UpdnError, match="only ASCII"):
        updn.push_to_hub(run, "me/模型", dry_run=True)


def test_tags_join_the_card(run, hub):
    def card(name):
        return ModelCard(hub.files[name]["README.md"].decode())

    model, _ = load_model(run)
    model.push_to_hub("me/model", tags=["birds"])
    model.answer_layer.bias.data += 1
    model.push_to_hub("me/model", tags="trees")
    model.push_to_hub("me/other", tags=["trees"])
    assert card("me/model").data.tags == ["birds", "gat", "trees", "updn"] and card("me/model").data.eval_results
    assert card("me/other").data.tags == ["trees"]


def test_a_rejected_card_or_option_is_not_a_network_failure(run_copy, hub, cli):
    card = run_copy / "README.md"
    card.write_text(card.read_text().replace("---\n", "---\nlicense: mine\n", 1))
    message = cli("push", run_copy, "me/model", fails=True)
    assert 'README.md. - "license" must be one of' in message and "connection" not in message
    with pytest.raises(UpdnError, match="colour") as refusal:
        load_model(run_copy)[0].push_to_hub("me/model", colour="red")
    assert "connection" not in str(refusal.value) and not hub.commits


def test_a_models_own_push_is_whole_and_private_and_drops_an_outdated_card(run, hub):
    model, _ = load_model(run)
    model.push_to_hub("me/same")
    model.answer_layer.bias.data += 1
    model.push_to_hub("me/changed")
    assert hub.commits == ["me/same", "me/changed"] and all(hub.private.values())
    assert set(hub.files["me/same"]) == set(model_files(run)) == {"README.md", *hub.files["me/changed"]}
    assert "README.md" not in hub.files["me/changed"]


@pytest.mark.parametrize("stage", ["repos/create", "/commit/"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (401, "rejected the token"),
        (403, "may not write"),
        (429, "limiting"),
        (503, "server error"),
        ("drop", "connection"),
    ],
)
def test_a_failed_push_is_explained_and_can_be_repeated(stage, fault, message, run, hub, cli, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    before, hub.fault = {path: path.stat().st_mtime_ns for path in run.rglob("*")}, (stage, fault)
    assert message in cli("push", run, "me/model", fails=True)
    hub.fault = None
    cli("push", run, "me/model")
    assert hub.commits == ["me/model"] and before == {path: path.stat().st_mtime_ns for path in run.rglob("*")}


def test_a_missing_token_or_an_unfinished_run_is_refused(run_copy, hub, monkeypatch):
    monkeypatch.setattr("updn.modeling.shipping.get_token", lambda: None)
    with pytest.raises(UpdnError, match="hf auth login"):
        updn.push_to_hub(run_copy, "me/model")
    (run_copy / "results.json").unlink()
    with pytest.raises(UpdnError, match="not a finished run"):
        updn.push_to_hub(run_copy, "me/model", token="hf_test")
    assert not hub.files
