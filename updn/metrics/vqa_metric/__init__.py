"""The folder that `evaluate.load` takes: the module and its metric card."""

from pathlib import Path

METRIC_PATH = str(Path(__file__).parent)
