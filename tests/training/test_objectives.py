"""Each loss against the same quantity worked out in probabilities, one number at a time."""

import math
from types import SimpleNamespace

import pytest
import torch
from helpers import records, tiny_fields, write_jsonl
from safetensors.torch import load_file

import updn
from updn.training.answer_tie import AnswerTie
from updn.training.objectives import OBJECTIVE_CLASSES, ROBUST_BALANCE, consistency_loss
from updn.training.settings import OBJECTIVES

LOGITS, LABELS, PRIOR = [1.0, -0.5, -2.0], [0.0, 1.0, 0.3], [0.7, 0.2, 0.0]


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def cross_entropy(chances):
    return -sum(y * math.log(p) + (1 - y) * math.log(1 - p) for p, y in zip(chances, LABELS, strict=True))


def product(p, b):
    return p * b / (p * b + (1 - p) * (1 - b))


def loss_of(name, mismatched=None, **weights):
    """The loss of two copies of one question, of the second type, with the objective's weights set by hand."""
    objective = OBJECTIVE_CLASSES[name](torch.tensor([[0.0] * 3, PRIOR]), ["Yes", "no", "red"], 2, 2)
    for key, weight in objective.named_parameters():
        weight.data.copy_(torch.tensor(weights.get(key.replace(".", "_"), 0.0)))
    question = torch.ones(2, 2, requires_grad=True)
    output = SimpleNamespace(
        logits=torch.tensor([LOGITS] * 2, requires_grad=True),
        question_embeds=question,
        pooler_output=torch.tensor([[1.0, 2.0]] * 2),
        mismatched=mismatched and torch.tensor([mismatched] * 2),
    )
    loss = objective(output, torch.tensor([LABELS] * 2), torch.tensor([1, 1]))
    loss.backward()
    assert question.grad is None
    return loss.item()


def test_bce():
    assert loss_of("bce") == pytest.approx(cross_entropy(map(sigmoid, LOGITS)))


def test_rubi():
    guess, own = [2.0, 0.0, -1.0], [0.5, -0.5, 0.1]
    masked = [z * sigmoid(g) for z, g in zip(LOGITS, guess, strict=True)]
    expected = -sum(
        y * math.log(math.exp(z) / sum(map(math.exp, logits)))
        for logits in (masked, own)
        for z, y in zip(logits, LABELS, strict=True)
    )
    assert loss_of("rubi", branch_4_bias=guess, classifier_bias=own) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["bias-product", "learned-mixin", "lmh"])
def test_clarks_ensembles(name):
    trust = 1 if name == "bias-product" else math.log(1 + math.exp(0.5 * 1 + 0.25 * 2 + 0.3))
    smoothed = [((b + sigmoid(-2)) ** trust, (1 - b + sigmoid(-2)) ** trust) for b in PRIOR]
    bias = [yes / (yes + no) for yes, no in smoothed]
    expected = cross_entropy([product(sigmoid(z), b) for z, b in zip(LOGITS, bias, strict=True)])
    if name == "lmh":
        expected += 0.36 * sum(-b * math.log(b) - (1 - b) * math.log(1 - b) for b in bias) / 3
    assert loss_of(name, smoothing=-2.0, trust_weight=[[0.5, 0.25]], trust_bias=0.3) == pytest.approx(expected)


def test_robust():
    blind = [0.9, 0.2, -1.0]
    odds = [math.exp(z) * (b + 0.05) / (1 - b + 0.05) / 0.05 for z, b in zip(LOGITS, PRIOR, strict=True)]
    first = cross_entropy([one / (1 + one) for one in odds])
    assert loss_of("robust") == pytest.approx(first, rel=1e-5)
    assert loss_of("robust", blind) == pytest.approx(first + ROBUST_BALANCE * 0.7**2, rel=1e-5)


def test_consistency_is_the_jensen_shannon_divergence():
    logits = torch.tensor([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]]).log()
    divergences = 0.9 * math.log(0.9 / 0.7) + 0.1 * math.log(0.1 / 0.3) + 0.5 * math.log(0.5 / 0.7 * 0.5 / 0.3)
    assert consistency_loss(logits, torch.tensor([0, 1, 0])).item() == pytest.approx(divergences / 3, abs=1e-6)


@pytest.mark.parametrize("variant", ["gat", "sbert", "lxmert-scratch"])
def test_every_objective_saves_an_ordinary_model(variant, options, checkpoints, tmp_path):
    changed = {"variant": variant, "set": tiny_fields(variant, checkpoints), "epochs": 1, "batch_size": 64}
    for objective in OBJECTIVES:
        record = updn.train(**options | changed, objective=objective, output=tmp_path / objective)
        assert record["objective"] == objective
    weights = [load_file(tmp_path / objective / "model.safetensors") for objective in OBJECTIVES]
    assert all(one.keys() == weights[0].keys() for one in weights)
    assert len({sum(weight.sum().item() for weight in one.values()) for one in weights}) == len(OBJECTIVES)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_learns_to_answer(objective, options, tmp_path):
    record = updn.train(**options | {"variant": "gru", "epochs": 8}, objective=objective, output=tmp_path)
    by_type = record["splits"]["holdout"]["by_answer_type"]
    assert by_type["other"] > 90
    # A loss that supplies the prior also supplies the kind of answer, which so little data can't teach besides.
    if objective in ("bce", "rubi"):
        assert by_type["yes/no"] > 50


def test_consistency_brings_rephrasings_together_and_needs_them(options, world, tmp_path):
    def disagreement(weight):
        updn.train(**options | {"variant": "gru"}, consistency=weight, output=tmp_path / str(weight))
        model, processor = updn.load_model(tmp_path / str(weight))
        asked = ["What color is the cup?", "Which color does this cup have?"]
        logits = model(**processor(text=asked, visual_feats=updn.FeatureStore(world.store)[70].features)).logits
        return consistency_loss(logits, torch.zeros(2)).item()

    assert disagreement(100) < disagreement(0) / 2
    plain = write_jsonl(tmp_path / "plain.jsonl", [row | {"group": None} for row in records(range(9))])
    with pytest.raises(updn.UpdnError, match="needs rephrasings"):
        updn.train(**options | {"data": plain}, consistency=1, output=tmp_path / "plain")


def test_folding_the_answer_tie_changes_no_logit(run):
    layer, hidden = updn.load_model(run)[0].answer_layer, torch.randn(4, 64)
    untied = layer(hidden)
    tie = AnswerTie(layer, torch.randn(5, 3))
    assert torch.equal(layer(hidden), untied)
    tie.projection.data.normal_()
    tied = layer(hidden)
    tie.fold(layer)
    torch.testing.assert_close(layer(hidden), tied, atol=1e-4, rtol=1e-5)
    assert not torch.allclose(tied, untied)
