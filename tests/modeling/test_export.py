"""An exported model answers other questions, in other batches, than the example's."""

import onnxruntime
import pytest
import torch
from helpers import tiny_model

QUESTIONS = ["how many", "what color is the cup of this hat here", "is it red", "zebra a box", "a"]


@pytest.mark.parametrize("variant", ["gru", "gat", "sbert"])
def test_torch_export_and_onnx_runtime_give_the_same_logits(variant, checkpoints, tmp_path):
    model, processor = tiny_model(variant, checkpoints, {"name": "made-up", "width": 8})

    def inputs(questions):
        made = processor(text=questions, visual_feats=torch.randn(len(questions), 4, 8), padding="max_length")
        return dict(made)

    example, batch = inputs(["what color is the ball", "is the box green"]), torch.export.Dim("batch")
    program = torch.export.export(model, (), example, dynamic_shapes={name: {0: batch} for name in example})
    torch.onnx.export(program, f=tmp_path / "model.onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    for questions in QUESTIONS, QUESTIONS[:3], QUESTIONS[1:2]:
        other = inputs(questions)
        expected = model(**other).logits
        torch.testing.assert_close(program.module()(**other).logits, expected, atol=1e-5, rtol=0)
        logits = session.run(None, {one.name: other[one.name].numpy() for one in session.get_inputs()})[0]
        torch.testing.assert_close(torch.from_numpy(logits), expected, atol=1e-4, rtol=0)
