"""The values of options that several commands share. Nothing heavy is imported, so that `--help` is instant."""

DEVICES = ("auto", "cpu", "cuda", "mps")
PRECISIONS = ("auto", "bf16", "fp16", "fp32")
