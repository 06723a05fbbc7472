"""Creating models, converting others' checkpoints, and loading saved models."""
