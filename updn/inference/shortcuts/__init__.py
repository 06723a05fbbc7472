"""Faster ways to the plain model's results, which the trainer and the Answerer switch in."""
