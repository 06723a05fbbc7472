"""What every row of the variant table must do."""

import pytest
import torch
from helpers import ANSWERS, tiny_fields, tiny_model
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForVisualQuestionAnswering, AutoProcessor

from updn.configuration import VARIANTS
from updn.factory.families import head_setup
from updn.factory.fine_tuning import retarget
from updn.inference.shortcuts import computing, device_optimizations

pytestmark = pytest.mark.parametrize("variant", [*VARIANTS, "gat+grounded", "sbert+grounded"])

QUESTIONS = [
    "what color is the ball?",
    "is it red",
    "",
    "what color is the cup of this hat here",
    "how many",
    "zebra a box",
]


@pytest.fixture
def built(variant, checkpoints):
    return tiny_model(variant, checkpoints)


@pytest.fixture
def regions(built):
    generator = torch.Generator().manual_seed(0)
    counts = [3, 7, 1, 5, 7, 4]
    features = [torch.randn(count, built[0].config.visual_feat_dim, generator=generator) for count in counts]
    return {"visual_feats": features, "visual_pos": [torch.rand(count, 4, generator=generator) for count in counts]}


def text_names(inputs):
    return [name for name in inputs if not name.startswith("visual")]


def test_saves_and_loads_exactly(built, regions, tmp_path):
    model, processor = built
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    loaded, report = AutoModelForVisualQuestionAnswering.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert type(loaded) is type(model) and type(AutoConfig.from_pretrained(tmp_path)) is type(model.config)
    inputs = AutoProcessor.from_pretrained(tmp_path)(text=QUESTIONS, **regions)
    assert torch.equal(loaded(**inputs).logits, model(**processor(text=QUESTIONS, **regions)).logits)
    frozen = [{name for name, weight in one.named_parameters() if not weight.requires_grad} for one in (model, loaded)]
    assert frozen[0] == frozen[1]
    assert bool(frozen[0]) == (model.config.model_type in ("updn-sbert", "updn-lxmert"))
    # The base checkpoint's path is not even recorded, so reloading can't have read it.
    assert not [path for path in tmp_path.glob("*.json") if "checkpoints" in path.read_text()]


@pytest.mark.parametrize("grad", [True, False])
def test_logits_do_not_depend_on_the_batch(built, regions, grad):
    model, processor = built
    with torch.set_grad_enabled(grad):
        inputs = processor(text=QUESTIONS, **regions)
        together = model(**inputs, output_attentions=True)
        for row, question in enumerate(QUESTIONS):
            alone = model(**processor(text=question, **{name: parts[row] for name, parts in regions.items()}))
            torch.testing.assert_close(alone.logits[0], together.logits[row], atol=1e-4, rtol=0)
        for name in text_names(inputs):
            inputs[name] = torch.nn.functional.pad(inputs[name], (0, 0) * (inputs[name].ndim - 2) + (0, 9))
        inputs["visual_feats"] = inputs["visual_feats"] + 50 * (1 - inputs["visual_attention_mask"])[..., None]
        torch.testing.assert_close(model(**inputs).logits, together.logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(together.attentions.sum(1), torch.ones(len(QUESTIONS)))
    assert not together.attentions[inputs["visual_attention_mask"] == 0].any()


def test_sharing_an_image_equals_repeating_it(built, regions):
    model, processor = built
    inputs, index = processor(text=QUESTIONS, **regions), torch.tensor([2, 0, 0, 1, 0, 2])
    text = {name: inputs.pop(name) for name in text_names(inputs)}
    shared = model(**text, **{name: value[:3] for name, value in inputs.items()}, image_index=index)
    repeated = model(**text, **{name: value[index] for name, value in inputs.items()})
    torch.testing.assert_close(shared.logits, repeated.logits, atol=1e-4, rtol=0)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    gradients = (torch.autograd.grad(output.logits.square().sum(), weights) for output in (shared, repeated))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("bf16", [False, True])
def test_every_trainable_parameter_gets_a_gradient(built, regions, bf16):
    model, processor = built
    with torch.autocast("cpu", enabled=bf16):
        loss = model.train()(**processor(text=QUESTIONS, **regions), labels=torch.eye(6)).loss
    loss.backward()
    for name, weight in model.named_parameters():
        assert (weight.grad is not None) == weight.requires_grad, name
        if weight.requires_grad and not name.endswith("key.bias"):  # Softmax cancels that one.
            assert weight.grad.isfinite().all() and weight.grad.any(), name


def test_pretrained_weights_survive_construction(variant, built, checkpoints):
    model, _ = built
    source = tiny_fields(variant.partition("+")[0], checkpoints).get("encoder_name")
    pretrained = {id(weight) for weight in [*model.pretrained_parameters(), *model.frozen_parameters()]}
    if source is None or variant == "lxmert-scratch":
        assert not list(model.pretrained_parameters())
        return
    saved = {name.partition(".")[2]: value for name, value in load_file(f"{source}/model.safetensors").items()}
    ours = {
        name.removeprefix("encoder.text.").removeprefix("lxmert."): weight
        for name, weight in model.named_parameters()
        if id(weight) in pretrained and (variant != "lxmert-bert-init" or "x_layers" not in name)
    }
    assert len(ours) >= 20
    for name, weight in ours.items():
        assert torch.equal(
            weight,
            saved[name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")]
            if name not in saved
            else saved[name],
        ), name


def test_a_resized_head_is_initialised(built, tmp_path):
    model, _ = built
    model.save_pretrained(tmp_path)
    resized = AutoModelForVisualQuestionAnswering.from_pretrained(tmp_path, num_labels=50, ignore_mismatched_sizes=True)
    assert resized.answer_layer.weight.shape[0] == 50
    assert 1e-3 < resized.answer_layer.weight.std() < 1 and resized.answer_layer.bias.abs().max() < 1
    before = model.state_dict()
    for name, weight in resized.state_dict().items():
        assert weight.isfinite().all()
        assert weight.shape != before[name].shape or torch.equal(weight, before[name]), name


def test_moving_to_new_answers_keeps_the_shared_ones(built, regions):
    model, processor = built
    moved, new_processor = retarget(model, processor, {"cat": None, "No": "no", "red": "red"}, ["unicorn"], {})
    head_setup(moved.config).read_texts(moved, new_processor, ["unicorn"], processor)
    before = model(**processor(text=QUESTIONS, **regions)).logits
    after = moved.eval()(**new_processor(text=QUESTIONS, **regions)).logits
    torch.testing.assert_close(after[:, 1:], before[:, [ANSWERS.index("no"), ANSWERS.index("red")]], atol=1e-4, rtol=0)
    assert after.isfinite().all() and moved.config.id2label == {0: "cat", 1: "No", 2: "red"}


def test_memorises_a_small_batch(built, regions):
    model, processor = built
    inputs = processor(text=QUESTIONS, **regions)
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], 5e-3)
    for _ in range(300):
        output = model(**inputs, labels=torch.eye(6))
        if output.loss < 0.1:
            break
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert output.loss < 0.1 and output.logits.argmax(1).tolist() == list(range(6))


def test_padding_may_be_anywhere(built, regions):
    model, processor = built
    inputs = processor(text=QUESTIONS, **regions)
    expected = model(**inputs).logits
    for name, value in [(name, value) for name, value in inputs.items() if not name.startswith("visual")]:
        shape = len(value), 3 + 2 * value.shape[1], *value.shape[2:]
        inputs[name] = value.new_full(shape, 0 if name.endswith("mask") else 7)  # Junk at the start and between tokens.
        inputs[name][:, 4::2] = value
    torch.testing.assert_close(model(**inputs).logits, expected, atol=1e-4, rtol=0)


def test_forward_and_backward_read_no_value(built, regions):
    model, processor = built
    inputs = {name: value.to("meta") for name, value in processor(text=QUESTIONS, **regions).items()}
    index, labels = torch.zeros(6, dtype=torch.long, device="meta"), torch.zeros(6, 6, device="meta")
    output = model.train().to("meta")(**inputs, image_index=index, labels=labels, output_attentions=True)
    output.loss.backward()
    assert output.logits.shape == (6, 6) and model.answer_layer.bias.grad.is_meta


def test_the_cpus_shortcuts_equal_the_plain_way(built, regions):
    model, processor = built
    inputs, cpu = processor(text=QUESTIONS, **regions), torch.device("cpu")
    inputs["image_index"] = torch.tensor([2, 0, 0, 1, 0, 5])
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    with device_optimizations(model, cpu), computing(cpu, "fp32"):
        fast = model(**inputs).logits
        assert any("forward" in vars(module) or "language_states" in vars(module) for module in model.modules())
    assert not any("forward" in vars(module) for module in model.modules())
    plain = model(**inputs).logits
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(logits.square().sum(), weights) for logits in (fast, plain))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)
