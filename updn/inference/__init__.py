"""Answering questions: with our models, with others' and from prediction files."""

MIN_CONFIDENCE = 0.5  # By default, abstain from an answer that is more likely wrong than right.
