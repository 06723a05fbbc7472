"""Answerers for other people's models in Transformers: those that classify, generate or chat."""
