"""Scoring heads: what some objectives add to a model, to change how it ranks answers."""
