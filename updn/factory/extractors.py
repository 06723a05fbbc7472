"""Find out what features a vision checkpoint gives."""

import hashlib
from pathlib import Path

from transformers import PreTrainedConfig
from transformers.utils import cached_file

from updn.configuration.origin import TOKENIZER_FILES, Origin, extractor_files
from updn.errors import UpdnError
from updn.modeling.extractors import GRID, vision_config
from updn.modeling.pretrained import fetching

_PATCH_MODELS = ("dinov2", "dinov2_with_registers", "vit", "clip", "clip_vision_model", "siglip", "siglip_vision_model")


def extractor_origin(source: str) -> Origin:
    """Pin a Hub name or a folder to what it holds now."""
    with fetching(source, "Pass a vision model's Hub name or folder as --extractor."):
        kind = PreTrainedConfig.get_config_dict(source)[0].get("model_type")
        if kind not in (*_PATCH_MODELS, "resnet", "detr"):
            raise UpdnError(
                f"{source} is a {kind!r} model. Features come from SigLIP, DINOv2, ViT, CLIP, ResNet or DETR."
            )
        reads_text = kind == "siglip" and all(
            cached_file(source, name, _raise_exceptions_for_missing_entries=False) for name in TOKENIZER_FILES
        )
        features = _features(kind, vision_config(source), reads_text)
        return _pinned(source, extractor_files(features)) | features


def _features(kind: str, config: PreTrainedConfig, reads_text: bool) -> Origin:
    if kind == "detr":
        return {"kind": "detector", "size": 480, "regions": min(GRID**2, config.num_queries), "width": config.d_model}
    if kind == "resnet":
        return {"kind": "convolutional", "size": 224, "regions": GRID**2, "width": config.hidden_sizes[-1]}
    # DINOv2 declares 518 px, but interpolates its positions and is meant to be used at 224.
    size = min(224, config.image_size) if "dinov2" in kind else config.image_size
    origin: Origin = {"kind": "patch", "size": size, "width": 2 * config.hidden_size}
    if reads_text:  # The first region is the whole photo.
        return origin | {"regions": 1 + GRID**2, "shared": config.hidden_size}
    return origin | {"regions": GRID**2, "layers": "first+last"}


def _pinned(source: str, files: list[str]) -> Origin:
    if not Path(source).is_dir():
        return {"name": source, "revision": Path(cached_file(source, "config.json")).parent.name}
    digest = hashlib.sha256()
    for name in files:
        digest.update((Path(source) / name).read_bytes())
    return {"name": Path(source).resolve().name, "revision": digest.hexdigest(), "bundled": True}
