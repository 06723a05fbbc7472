"""Examples where rewording a question flips the answer."""

from pathlib import Path
from typing import Any

import numpy as np

from updn.data.files import list_files
from updn.data.images import PHOTO_SUFFIXES, image_key
from updn.inference.asking import answer_and_attend
from updn.metrics.priors import top_answers
from updn.metrics.references import References
from updn.modeling.vision.photos import open_photo
from updn.robustness.finished_run import FinishedRun
from updn.robustness.probes.rephrasings import families


def flip_examples(run: FinishedRun, images: str | Path, count: int) -> list[dict[str, Any]]:
    """Random pairs, on different photos, where the original was answered right and a rephrasing wrong."""
    if not (rephrased := run.rephrased()):
        return []
    table, answers = rephrased
    references, keys = References.of(table), table["image_id"].to_pylist()
    scores, truth = references.score(answers), top_answers(references)
    photos = {image_key(file.path.name): file for file in list_files(images) if file.suffix in PHOTO_SUFFIXES}
    flips = {
        keys[first]: [first, row]
        for (first, *_), others in families(table)
        for row in others
        if scores[first] > 0 and scores[row] == 0 and answers[row] != answers[first] and keys[first] in photos
    }
    if not flips:
        return []
    prober, examples = run.prober(), []
    for key in np.random.default_rng(0).permutation(list(flips))[:count].tolist():
        questions = table["question"].take(flips[key]).to_pylist()
        features, boxes = prober.regions.store[key]
        inputs = prober.processor(text=questions, visual_feats=features, visual_pos=boxes)
        photo = open_photo(photos[key].read(), photos[key].label)
        _, views = answer_and_attend(prober.model, photo, inputs, questions, top_k=1)
        sides = zip(questions, (answers[row] for row in flips[key]), views, strict=True)
        examples.append({"truth": truth[flips[key][0]], "sides": list(sides)})
    return examples
