"""Each ablation does what it says, and each layer equals its equations."""

import pytest
import torch
from helpers import tiny_model
from torch import nn
from torch_geometric.nn import DenseGATConv, GATConv

from updn.configuration import VARIANTS
from updn.modeling.inputs import Inputs
from updn.modeling.layers import NormedLinear

QUESTIONS = [
    "what color is the ball",
    "what color is the cup",
    "what color",
    "is it red",
    "what color is the ball",
    "a",
]


def text_inputs(processor, questions):
    inputs = processor(text=questions, visual_feats=torch.zeros(1, 2048))
    return inputs["input_ids"], inputs["attention_mask"]


def assert_same_values_and_gradients(fast, plain, weights):
    torch.testing.assert_close(fast, plain, atol=1e-5, rtol=1e-4)
    direction = torch.randn_like(plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(one, weights, direction) for one in (fast, plain)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "grounded"])
def test_only_nopos_variants_ignore_the_order_of_middle_words(variant, checkpoints):
    model, processor = tiny_model(variant, checkpoints)
    model.get_input_embeddings().weight.data *= 8  # Untrained attention is almost uniform, and blurs every word.
    first, swapped = model.embed_question(*text_inputs(processor, ["is the red ball a hat", "is the ball red a hat"]))
    assert torch.allclose(first, swapped, atol=1e-4) == variant.endswith("nopos")


def test_without_its_activation_the_convolution_misses_that_order(checkpoints):
    model, processor = tiny_model("gat", checkpoints, conv_activation="none")
    first, swapped = model.embed_question(*text_inputs(processor, ["is the red ball a hat", "is the ball red a hat"]))
    torch.testing.assert_close(first, swapped)


def convolved_and_summed(nodes, pool):
    """Equation 3, with a real Conv1d."""
    kernel = pool.conv.weight.unflatten(1, (3, -1)).mT
    return nn.functional.leaky_relu(nn.functional.conv1d(nodes.T, kernel, pool.conv.bias, padding=1), 0.2).sum(1)


def test_gat_equals_equations_1_to_3_and_the_sparse_layer(checkpoints):
    model, processor = tiny_model("gat", checkpoints)
    encoder, (ids, mask) = model.encoder, text_inputs(processor, QUESTIONS)
    update, expected = encoder.update, []
    assert isinstance(update, DenseGATConv)
    sparse = GATConv(12, 16, heads=2, concat=False, bias=False)
    sparse.load_state_dict(
        {name: value.view_as(sparse.state_dict()[name]) for name, value in update.state_dict().items()}
    )
    for row in range(len(ids)):
        words = encoder.words(ids[row, mask[row] > 0])
        nodes = torch.zeros(len(words), 16)
        for head, weight in enumerate(update.lin.weight.chunk(2)):
            w_a = torch.cat([update.att_dst[0, 0, head], update.att_src[0, 0, head]])
            scores = [[w_a @ torch.cat([weight @ q_i, weight @ q_j]) for q_j in words] for q_i in words]
            alpha = nn.functional.leaky_relu(torch.stack([torch.stack(line) for line in scores]), 0.2).softmax(1)
            nodes = nodes + alpha @ (words @ weight.T) / 2
        torch.testing.assert_close(sparse(words, torch.ones(len(words), len(words)).nonzero().T), nodes)
        expected.append(convolved_and_summed(nodes, encoder.pool))
    assert_same_values_and_gradients(encoder(ids, mask), torch.stack(expected), list(encoder.parameters()))


@pytest.mark.parametrize("variant", ["gat-sdpa", "gat-split-sdpa"])
def test_gat_ablations_use_scaled_dot_products(variant, checkpoints):
    model, processor = tiny_model(variant, checkpoints)
    ids, mask = text_inputs(processor, QUESTIONS[:1])
    queries, keys, values = (
        part.chunk(2, 1) for part in model.encoder.update.project(model.encoder.words(ids[0])).chunk(3, 1)
    )
    heads = [(q @ k.T / q.shape[1] ** 0.5).softmax(1) @ v for q, k, v in zip(queries, keys, values, strict=True)]
    nodes = torch.cat(heads, 1) if "split" in variant else (heads[0] + heads[1]) / 2
    torch.testing.assert_close(model.encoder(ids, mask)[0], convolved_and_summed(nodes, model.encoder.pool))


@pytest.mark.parametrize("variant", ["bigru", "bigru-sum"])
def test_two_directions_equal_pytorchs_bidirectional_gru(variant, checkpoints):
    model, processor = tiny_model(variant, checkpoints)
    (forward, backward), plain = model.encoder.directions, nn.GRU(12, 8, bidirectional=True)
    plain.load_state_dict(
        forward.state_dict() | {f"{name}_reverse": value for name, value in backward.state_dict().items()}
    )
    ids, mask = text_inputs(processor, QUESTIONS)
    for row, encoded in enumerate(model.encoder(ids, mask)):
        states, final = plain(model.encoder.words(ids[row, mask[row] > 0]))
        torch.testing.assert_close(encoded, states.sum(0) if variant.endswith("sum") else final.flatten())


def test_bert_equals_the_stock_model(checkpoints):
    model, processor = tiny_model("bert", checkpoints)
    ids, mask = text_inputs(processor, QUESTIONS)
    plain = (model.encoder.text(ids, mask).last_hidden_state * mask[..., None]).sum(1)
    assert_same_values_and_gradients(model.encoder(ids, mask), plain, list(model.encoder.parameters()))


@pytest.mark.parametrize("rows", [(2,), (3, 4)])
def test_normed_linear_equals_pytorchs_weight_norm(rows):
    layer, inputs = NormedLinear(7, 5), torch.randn(*rows, 7)
    layer.reset_parameters()
    layer.gain.data *= 1.7
    plain = nn.functional.linear(inputs, torch._weight_norm(layer.direction, layer.gain, -1), layer.bias)
    assert_same_values_and_gradients(layer(inputs), plain, list(layer.parameters()))


def test_head_equals_updn_written_out(checkpoints):
    head = tiny_model("gru", checkpoints)[0].head
    question, regions = torch.randn(4, 16), torch.randn(4, 5, 2048)

    def fc(layer, x):
        return (x @ layer.weight.T + layer.bias).relu()

    scores = (fc(head.attend_regions, regions) * fc(head.attend_question, question)[:, None]) @ head.score.weight.T
    joint = fc(head.fuse_regions, (scores.softmax(1) * regions).sum(1)) * fc(head.fuse_question, question)
    plain = fc(head.classifier, joint) @ head.answers.weight.T + head.answers.bias
    assert_same_values_and_gradients(
        head(question, Inputs({}, None, regions, None, None, None))[0], plain, list(head.parameters())
    )


def test_loss_sums_over_answers_and_averages_over_questions(checkpoints):
    model, processor = tiny_model("gru", checkpoints)
    labels = torch.rand(6, 6)
    output = model(**processor(text=QUESTIONS, visual_feats=torch.randn(3, 2048)), labels=labels)
    chance = output.logits.sigmoid()
    torch.testing.assert_close(output.loss, -(labels * chance.log() + (1 - labels) * (1 - chance).log()).sum() / 6)
