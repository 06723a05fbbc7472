"""Scoring models and their predictions, probing what they rely on, and comparing them."""
