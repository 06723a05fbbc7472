"""Answering questions: with our models, with others' and from prediction files."""
