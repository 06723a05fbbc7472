"""Answering questions: with our models, with others' and from files of predictions."""
