"""Other people's checkpoints: loaded whole, swapped, or refused."""

import shutil

import pytest
import torch
import transformers
from helpers import ANSWERS, tiny_model
from safetensors.torch import load_file, save_file

from updn import UpdnError, describe_variants, load_model
from updn.modeling import create_model

ORIGIN = {"name": "made-up", "width": 8}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
QUESTIONS = ["what color is the ball?", "is it red", "how many cup"]


def test_lxmert_and_mmt_equal_the_checkpoints_own_model(checkpoints):
    stock = transformers.LxmertModel.from_pretrained(checkpoints / "lxmert")
    model, processor = tiny_model("lxmert-pretrained", checkpoints)
    counts = [2, 5, 3]
    inputs = processor(
        text=QUESTIONS,
        visual_feats=[torch.randn(n, 2048) for n in counts],
        visual_pos=[torch.rand(n, 4) for n in counts],
    )
    expected = stock(**inputs, output_hidden_states=True)
    torch.testing.assert_close(model(**inputs).pooler_output, expected.pooled_output, atol=1e-5, rtol=0)
    mmt, _ = tiny_model("mmt", checkpoints)
    language = (expected.language_hidden_states[1] * inputs["attention_mask"][..., None]).sum(1)
    torch.testing.assert_close(mmt(**inputs).question_embeds, language, atol=1e-4, rtol=0)
    assert model.config.coco_pretrained and mmt.config.coco_pretrained
    assert not tiny_model("mmt-bert-init", checkpoints)[0].config.coco_pretrained


@pytest.mark.parametrize(("variant", "source"), [("lxmert-pretrained", "lxmert"), ("mmt", "lxmert"), ("bert", "bert")])
def test_a_missing_weight_is_an_error(variant, source, checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints / source, tmp_path / source)
    weights = load_file(folder / "model.safetensors")
    del weights[f"{source}.encoder.layer.1.attention.self.query.weight"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(UpdnError, match=r"lacks 1 .*layer\.1\.attention\.self\.query\.weight"):
        tiny_model(variant, checkpoints, encoder_name=str(folder))


def test_pretrained_lxmert_refuses_other_features(checkpoints):
    resnet = {"name": "microsoft/resnet-50", "revision": "abc", "kind": "convolutional", "size": 224, "regions": 36}
    with pytest.raises(UpdnError, match=r"bottom-up.*microsoft/resnet-50"):
        tiny_model("lxmert-pretrained", checkpoints, origin=resnet | {"width": 2048})


@pytest.mark.network
@pytest.mark.parametrize("name", [MINILM, "sentence-transformers/bert-base-nli-mean-tokens"])
def test_sbert_equals_sentence_transformers(name):
    from sentence_transformers import SentenceTransformer

    model, processor = create_model("sbert", ANSWERS, ORIGIN, encoder_name=name)
    inputs = processor(text=QUESTIONS, visual_feats=torch.zeros(1, 8))
    ours = model.train().embed_question(inputs["input_ids"], inputs["attention_mask"])
    theirs = SentenceTransformer(name, device="cpu").encode(QUESTIONS, convert_to_tensor=True)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["distilbert", "roberta", "mpnet"])
def test_other_encoders_can_be_swapped_in(kind, checkpoints, tmp_path):
    sizes = {"vocab_size": 40, "hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "pad_token_id": 0}
    stock = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes)).eval()
    stock.save_pretrained(tmp_path / kind)
    transformers.AutoTokenizer.from_pretrained(checkpoints / "bert").save_pretrained(tmp_path / kind)
    for part in tiny_model("bert", checkpoints, encoder_name=str(tmp_path / kind)):
        part.save_pretrained(tmp_path / "saved")
    model, processor = load_model(tmp_path / "saved")
    inputs = processor(text=QUESTIONS, visual_feats=torch.zeros(1, 2048))
    expected = stock(inputs["input_ids"], inputs["attention_mask"])[0] * inputs["attention_mask"][..., None]
    torch.testing.assert_close(model(**inputs).question_embeds, expected.sum(1), atol=1e-4, rtol=0)
    if kind == "mpnet":
        with pytest.raises(UpdnError, match="Positions can't be removed"):
            tiny_model("bert-nopos", checkpoints, encoder_name=str(tmp_path / kind))
    else:
        model, _ = tiny_model("bert-nopos", checkpoints, encoder_name=str(tmp_path / kind))
        inputs = processor(text=["is it red", "red is it"], visual_feats=torch.zeros(1, 2048))
        torch.testing.assert_close(*model(**inputs).question_embeds, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("variant", "fields", "message"),
    [
        ("mmt-bert-init", {"num_layers": 9}, "has 3 layers, but this variant keeps 9"),
        ("gru", {"hiden_size": 3}, "Did you mean 'hidden_size'"),
        ("gru", {"hidden_size": "big"}, "hidden_size"),
        ("gru", {"hidden_size": 0}, "at least 1"),
        ("gru", {"pooling": "max"}, r"pooling.*\('last', 'sum'\)"),
        ("gat", {"conv_window": 2}, "odd"),
        ("gat", {"classifier_dropout": 1}, "below 1"),
        ("sbert", {"position_embeddings": False}, "Unknown updn-sbert field"),
    ],
)
def test_impossible_fields_are_refused(variant, fields, message, checkpoints):
    with pytest.raises(UpdnError, match=message):
        tiny_model(variant, checkpoints, **fields)


def test_a_model_that_is_no_text_encoder_is_refused(checkpoints):
    with pytest.raises(UpdnError, match="not a text encoder"):
        tiny_model("bert", checkpoints, encoder_name=str(checkpoints / "vision"))


def test_a_newer_format_is_refused(run_copy):
    config = run_copy / "config.json"
    config.write_text(config.read_text().replace('"format_version": 3', '"format_version": 4'))
    with pytest.raises(UpdnError, match="format version 4"):
        load_model(run_copy)


def test_the_variant_table_has_every_row_of_the_papers():
    rows = {row["name"]: row for row in describe_variants()}
    per_table = [
        sum(n in row["paper_tables"].get("question-encoders", []) for row in rows.values()) for n in range(1, 9)
    ]
    assert len(rows) == 24 and per_table == [4, 4, 7, 6, 3, 5, 4, 3]
    assert sum("rephrasings" in row["paper_tables"] for row in rows.values()) == 5
    assert len({row["model_type"] for row in rows.values()}) == 8
    assert rows["gat"]["encoder_parameters"] == 300 * 1024 + 2 * 1024 + 3 * 512 * 512 + 512
