"""Models that score a fixed list of answers, such as ViLT."""

from collections.abc import Sequence

import torch
from PIL import Image

from updn.inference.answerer import Request, label_places
from updn.inference.others.base import OtherAnswerer
from updn.inference.others.memory import Ranked
from updn.modeling.pipeline import best_first


class Classifier(OtherAnswerer):
    def reachable(self) -> list[str]:
        return [label for _, label in sorted(self.model.config.id2label.items())]

    def width(self, request: Request) -> int:
        return min(request.top_k, len(label_places(self.reachable(), request.among)))

    def rank(self, photo: Image.Image, questions: Sequence[str], request: Request) -> list[Ranked]:
        labels = self.reachable()
        places = label_places(labels, request.among)
        inputs = self.inputs(images=[photo] * len(questions), text=list(questions), truncation=True)
        with torch.random.fork_rng(devices=[]):  # ViLT shuffles its patches.
            logits = self.model(**inputs).logits
        logits = logits[:, places].float()
        best = best_first(logits, min(request.top_k, len(places)))
        names = request.among or labels
        return [
            [(names[index], score) for index, score in zip(indices, scores, strict=True)]
            for indices, scores in zip(best.tolist(), logits.gather(1, best).sigmoid().tolist(), strict=True)
        ]
