"""The demo: generated scenes, sent through the real extractor, trainer and scorer."""
