"""Each loss against the same quantity worked out one number at a time, and each objective as a user trains it."""

import json
import math
from types import SimpleNamespace

import pytest
import torch
from helpers import tiny_fields
from safetensors.torch import load_file
from torch import nn
from transformers import AutoModelForVisualQuestionAnswering

import updn
from updn.modeling.inputs import VqaOutput
from updn.training import Batch, TrainingSet
from updn.training.objectives import OBJECTIVES
from updn.training.objectives.base import make_objective, objective_fields
from updn.training.objectives.ensembles import left_over
from updn.training.objectives.rmlvqa import contrast
from updn.training.step import AnswerTie

LOGITS, LABELS, PRIOR = [1.0, -0.5, -2.0], [0.0, 1.0, 0.3], [0.7, 0.2, 0.0]
SHARES = [label / 1.3 for label in LABELS]


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def softmax(logits):
    return [math.exp(z) / sum(map(math.exp, logits)) for z in logits]


def binary(chances, labels=LABELS):
    return -sum(y * math.log(p) + (1 - y) * math.log(1 - p) for p, y in zip(chances, labels, strict=True))


def categorical(logits, targets=SHARES):
    return -sum(y * math.log(p) for p, y in zip(softmax(logits), targets, strict=True))


class Fixed(nn.Module):
    """Gives LOGITS for a question's own image, and uniform logits for any other pairing."""

    separable, config = False, SimpleNamespace(num_labels=3, visual_feat_dim=4)

    def __init__(self):
        super().__init__()
        self.logits, self.question = nn.Parameter(torch.tensor(LOGITS)), nn.Parameter(torch.ones(2))
        self.joint, self.pairs = nn.Parameter(torch.tensor([1.0, 2.0])), 0

    def add_scorer(self, scorer, **arguments):
        self.scorer = scorer(self.config, **arguments)

    def forward(self, input_ids, visual_feats, image_index=None, output_attentions=False):
        rows, self.pairs = len(input_ids), self.pairs + len(input_ids)
        own = torch.ones(rows) if image_index is None else input_ids == image_index
        parts = self.question.expand(rows, -1), self.joint.expand(rows, -1), torch.full((rows, 5), 0.2)
        return VqaOutput(None, self.logits * own[:, None], *parts)


def two_questions(progress=0.0, phase=None, labels=(LABELS, LABELS), real=(True, True)):
    """Two questions of the second type, about two images."""
    inputs = {"input_ids": torch.arange(2), "visual_feats": torch.ones(2, 5, 4)}
    parts = [labels, [1] * len(labels), range(len(labels)), real, [0, 0, 2], progress]
    return Batch(inputs, *map(torch.tensor, parts), phase)


def prepared(name, weights=None, **constants):
    """An objective on the fixed model, as published. With `weights`, those are set by hand and the rest are zero."""
    published = {"kind_weight": 0} if "kind_weight" in objective_fields(name) else {}
    objective, model, priors = make_objective(name, published | constants), Fixed(), torch.tensor([[0.0] * 3, PRIOR])
    torch.manual_seed(0)
    objective.setup(model, TrainingSet(["Yes", "no", "red"], priors, 100 * priors, 2, 2, 4, None, None))
    for key, weight in objective.named_parameters() if weights is not None else ():
        weight.data.copy_(torch.tensor(weights.get(key.replace(".", "_"), 0.0)))
    return objective, model


def loss_of(objective, model, progress=0.0):
    each = objective(model, two_questions(progress, objective.phase(progress)))
    each.mean().backward()
    assert each.shape == (2,) and model.question.grad is None  # No branch teaches the encoder its bias.
    return each[0].item()


def test_bce():
    assert loss_of(*prepared("bce")) == pytest.approx(binary(map(sigmoid, LOGITS)))


def test_rubi():
    guess, own = [2.0, 0.0, -1.0], [0.5, -0.5, 0.1]
    objective, model = prepared("rubi", {"branch_4_bias": guess, "classifier_bias": own})
    masked = [z * sigmoid(g) for z, g in zip(LOGITS, guess, strict=True)]
    assert loss_of(objective, model) == pytest.approx(categorical(masked) + categorical(own))
    assert objective.branch[2].weight.shape == (1024, 1024)


@pytest.mark.parametrize("name", ["bias-product", "learned-mixin", "lmh"])
def test_clarks_ensembles(name):
    trust = 1 if name == "bias-product" else math.log(1 + math.exp(0.5 * 1 + 0.25 * 2 + 0.3))
    smoothed = [((b + sigmoid(-2)) ** trust, (1 - b + sigmoid(-2)) ** trust) for b in PRIOR]
    bias = [yes / (yes + no) for yes, no in smoothed]
    expected = binary([p * b / (p * b + (1 - p) * (1 - b)) for p, b in zip(map(sigmoid, LOGITS), bias, strict=True)])
    if name == "lmh":
        expected += 0.36 * sum(-b * math.log(b) - (1 - b) * math.log(1 - b) for b in bias) / 3
    objective, model = prepared(name, {"smoothing": -2.0, "trust_weight": [[0.5, 0.25]], "trust_bias": 0.3})
    assert loss_of(objective, model) == pytest.approx(expected) and objective.starting_bias == "flat"


def test_lpf():
    guess = [2.0, 0.0, -1.0]
    weighted = [p * (1 - g) ** 5 for p, g in zip(SHARES, softmax(guess), strict=True)]
    for gamma, targets in (0, SHARES), (5, weighted):
        loss = loss_of(*prepared("lpf", {"branch_5_bias": guess}, gamma=gamma))
        assert loss == pytest.approx(categorical(LOGITS, targets) + categorical(guess), rel=1e-5)


def test_gge():
    assert left_over(torch.tensor(LABELS), torch.zeros(3)).tolist() == pytest.approx(LABELS)
    assert left_over(torch.tensor([0.0, 1.0]), torch.ones(2)).tolist() == pytest.approx([0, 0.2384], abs=1e-4)
    guess = [2.0, 0.0, -1.0]
    first = [2 * y * sigmoid(-2 * y * b) for y, b in zip(LABELS, PRIOR, strict=True)]
    second = [2 * y * sigmoid(-2 * y * (sigmoid(g) + b)) for y, g, b in zip(LABELS, guess, PRIOR, strict=True)]
    expected = binary(map(sigmoid, guess), first) + binary(map(sigmoid, LOGITS), second)
    assert loss_of(*prepared("gge", {"branch_5_bias": guess})) == pytest.approx(expected)


def test_ssl():
    objective, model = prepared("ssl")
    assert loss_of(objective, model, 0.29) == pytest.approx(binary(map(sigmoid, LOGITS))) and model.pairs == 2
    assert loss_of(objective, model, 0.3) == pytest.approx(binary(map(sigmoid, LOGITS)) + 3 / 3)


def test_cf_vqa():
    objective, model = prepared("cf-vqa", {}, width=4)
    u, w, c = [2.0, 0.0, -1.0], [0.3, 0.1, -0.2], 0.4
    for weight in model.scorer.parameters():
        weight.data.zero_()
    for weight, value in (model.scorer.question[4].bias, u), (model.scorer.image[4].bias, w), (model.scorer.blocked, c):
        weight.data.copy_(torch.tensor(value))
    total = [math.log(sigmoid(sum(parts))) for parts in zip(LOGITS, u, w, strict=True)]

    def direct(c):
        return categorical([math.log(sigmoid(one + 2 * c)) for one in u], softmax(total))

    assert loss_of(objective, model) == pytest.approx(categorical(total) + 2 * math.log(3) + direct(c))
    # Only the last term reaches c, and it reaches nothing else.
    assert model.scorer.blocked.grad.item() == pytest.approx((direct(c + 1e-5) - direct(c)) / 1e-5, abs=1e-4)
    slopes = [(p - y) * (1 - math.exp(t)) for p, y, t in zip(softmax(total), SHARES, total, strict=True)]
    for weight in model.logits, model.scorer.question[4].bias:
        assert weight.grad.tolist() == pytest.approx(slopes, abs=1e-5)
    balanced = (2 * c - torch.tensor(w)).expand(2, -1)
    assert model.scorer(balanced, torch.ones(2, 2), None, two_questions().parts).abs().max() < 1e-6


def test_rmlvqa():
    objective, model = prepared("rmlvqa", noise=0)
    cosines, logits = torch.tensor([[0.5, -0.2, -0.9]] * 2), torch.tensor([LOGITS] * 2)
    learned = softmax([z / 0.2 for z in LOGITS[:2]])[1]
    margins = [1 - 7 / 9, 1 - (0.9 * 2 / 9 + 0.1 * learned)]
    expected = [16 * math.cos(math.acos(k) + m) for k, m in zip((0.5, -0.2), margins, strict=True)]
    found = objective.with_margins(cosines, logits, two_questions(0.5))[0]
    assert found.tolist() == pytest.approx([*expected, 16 * (-0.9 - math.sin(1))], abs=1e-4)
    objective.frequencies.fill_(1)
    torch.testing.assert_close(
        objective.with_margins(cosines, logits, two_questions()), 16 * cosines, atol=1e-4, rtol=0
    )

    joint = torch.tensor([[1.0, 0.0], [0.6, 0.8]])
    assert contrast(joint, two_questions()) == 0
    apart = two_questions(labels=(LABELS, PRIOR))
    assert contrast(joint, apart).item() == pytest.approx(math.log(2 * math.exp(0.6)) - 1)
    scores = model.scorer(logits, None, joint, None)
    model.scorer.weight.data *= 3
    torch.testing.assert_close(model.scorer(7 * logits, None, joint, None), scores)
    assert scores.sum(1).tolist() == pytest.approx([1, 1]) and objective.unclipped(model) == [model.scorer.weight]


def test_d_vqa():
    objective, model = prepared("d-vqa")
    batch = two_questions()
    branches, nearer = objective.branch_losses(model(**batch.inputs), batch)
    assert (
        torch.autograd.grad(branches.sum(), list(model.parameters()), allow_unused=True, retain_graph=True)
        == (None,) * 3
    )
    reached = torch.autograd.grad(nearer.sum(), list(model.parameters()), allow_unused=True)
    assert [grad is not None for grad in reached] == [False, False, True]
    early = loss_of(objective, model, 0.47)
    assert early == pytest.approx(binary(map(sigmoid, LOGITS)) + (branches + nearer)[0].item())
    assert loss_of(objective, model, 0.48) == pytest.approx(early + 3 * (1 + 0.7) / 3)
    model.joint.data.zero_()  # Both cosines are then 0.
    assert objective.branch_losses(model(**batch.inputs), batch)[1].tolist() == pytest.approx([math.log(2)] * 2)


def test_the_kind_loss_is_zero_once_the_kind_is_right():
    batch = two_questions(labels=([0.0, 1.0, 0.0], [0.0, 0.0, 1.0]))
    assert batch.kind_loss(torch.tensor([[3.0, -9.0, 2.0], [0.0, 1.0, 2.0]])).tolist() == [0, 0]
    assert batch.kind_loss(torch.tensor([[0.0, 0.0, 2.0], [2.5, 1.0, 2.0]])).tolist() == [3, 1.5]


def test_another_row_has_another_image_and_is_no_filler():
    batch = two_questions(labels=[LABELS] * 4, real=(True, True, True, False))
    batch.images[1] = 0
    assert {tuple(batch.other_rows()[:3].tolist()) for _ in range(50)} == {(2, 2, 0), (2, 2, 1)}


def small(objective):
    return {"objective": objective, "objective_set": {"width": 32} if "width" in objective_fields(objective) else {}}


@pytest.mark.parametrize("variant", ["sbert", "lxmert-scratch"])
def test_only_a_scoring_head_is_saved_with_the_model(variant, options, checkpoints, tmp_path):
    changed = {"variant": variant, "set": tiny_fields(variant, checkpoints), "epochs": 1, "batch_size": 64}
    for objective in OBJECTIVES:
        assert updn.train(**options | changed | small(objective), output=tmp_path / objective)["objective"] == objective
    weights = {objective: load_file(tmp_path / objective / "model.safetensors") for objective in OBJECTIVES}
    extra = {name: {key.split(".")[0] for key in one.keys() - weights["bce"].keys()} for name, one in weights.items()}
    assert {name: parts for name, parts in extra.items() if parts} == {
        name: {"scorer"} for name in ("robust", "cf-vqa", "rmlvqa")
    }
    assert len({sum(weight.sum().item() for weight in one.values()) for one in weights.values()}) == len(OBJECTIVES)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_learns_to_answer_and_from_pretrained_agrees(objective, options, world, tmp_path):
    changed = {"variant": "gru", "epochs": 8, "precision": "fp32"}
    record = updn.train(**options | changed | small(objective), output=tmp_path)
    assert record["splits"]["holdout"]["by_answer_type"]["other"] > 90
    said = [row["answer"] for row in json.loads((tmp_path / "private" / "predictions" / "test.json").read_text())]
    assert set(said[2::3]) <= {"yes", "no"}  # Every third question is a yes/no one.

    model, processor = AutoModelForVisualQuestionAnswering.from_pretrained(tmp_path), updn.load_model(tmp_path)[1]
    collator = updn.VqaCollator(processor, updn.FeatureStore(world.store), model.config.id2label.values())
    logits = model(**collator(updn.load_questions(world.data)["test"].to_list())).logits
    assert [model.config.id2label[index] for index in logits.argmax(1).tolist()] == said
    assert (objective == "rmlvqa") == torch.allclose(logits.sum(1), torch.ones(60))


def test_constants_are_checked_by_name_and_type():
    assert make_objective("lpf", {"gamma": 2}).gamma == 2.0 and make_objective("lpf", {}).gamma == 5
    for constants, message in ({"gama": 1}, "Did you mean 'gamma'"), ({"width": 1.5}, "width of lpf can't be 1.5"):
        with pytest.raises(updn.UpdnError, match=message):
            make_objective("lpf", constants)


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


@pytest.mark.parametrize("objective", ["bce", "lmh", "rubi"])
def test_only_some_objectives_start_the_classifier_at_the_prior(objective, options, tmp_path):
    updn.train(**options | small(objective) | {"learning_rate": 1e-12, "epochs": 1}, output=tmp_path)
    bias = updn.load_model(tmp_path)[0].answer_layer.bias.detach()
    assert (bias.std() < 1e-6, bias.abs().max() < 0.2) == (objective == "lmh", objective == "rubi")
