"""Scoring a model or its predictions, and probing what it relies on."""
