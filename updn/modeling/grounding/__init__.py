"""What ties a model to an image-text space: its head, its words and the text tower."""
