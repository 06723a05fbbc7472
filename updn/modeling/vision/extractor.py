"""Turn photos into region features with a Hugging Face vision model."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel
from transformers.utils import cached_file

from updn.configuration.origin import Origin
from updn.errors import UpdnError
from updn.modeling.hardware import has_bf16
from updn.modeling.pretrained import fetching, load_whole
from updn.modeling.vision.detr import load_detr
from updn.modeling.vision.photos import Photo, open_photo

GRID = 6
PREPROCESSOR_FILE = "preprocessor_config.json"
EXTRACTOR_FILES = ("config.json", PREPROCESSOR_FILE, "model.safetensors")

_PATCH_MODELS = ("dinov2", "dinov2_with_registers", "vit", "clip_vision_model", "siglip_vision_model")
_KINDS = dict.fromkeys(_PATCH_MODELS, "patch") | {"resnet": "convolutional", "detr": "detector"}


def extractor_origin(source: str) -> Origin:
    """Pin a Hub name or a folder to what it holds now."""
    with fetching(source, "Pass a vision model's Hub name or folder as --extractor."):
        config = _vision_config(source, None)
        if config.model_type not in _KINDS:
            raise UpdnError(
                f"{source} is a {config.model_type!r} model. "
                "Features come from DINOv2, ViT, CLIP, SigLIP, ResNet or DETR."
            )
        origin: Origin
        if Path(source).is_dir():
            digest = hashlib.sha256()
            for name in EXTRACTOR_FILES:
                digest.update((Path(source) / name).read_bytes())
            origin = {"name": Path(source).resolve().name, "revision": digest.hexdigest(), "bundled": True}
        else:
            origin = {"name": source, "revision": Path(cached_file(source, "config.json")).parent.name}
    kind = _KINDS[config.model_type]
    if kind == "detector":
        size, width, regions = 480, config.d_model, min(GRID**2, config.num_queries)
    elif kind == "convolutional":
        size, width, regions = 224, config.hidden_sizes[-1], GRID**2
    else:
        # DINOv2 declares 518 px, but interpolates its positions and is meant to be used at 224.
        size = min(224, config.image_size) if "dinov2" in config.model_type else config.image_size
        width, regions = 2 * config.hidden_size, GRID**2
        origin["layers"] = "first+last"
    return origin | {"kind": kind, "size": size, "regions": regions, "width": width}


def _vision_config(source: str, revision: str | None) -> Any:
    config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
    return config.vision_config if config.model_type in ("clip", "siglip") else config


class RegionExtractor:
    """The vision model that `origin` names. `folder` holds its files if it is a bundled one.

    Every photo is resized whole to one square, so nothing is cropped or padded and no photo affects another.
    """

    def __init__(self, origin: Origin, folder: str | Path | None = None, device: str | torch.device = "cpu"):
        self.origin, self.device = origin, torch.device(device)
        source, revision = (str(folder), None) if origin.get("bundled") else (origin["name"], origin["revision"])
        with fetching(source):
            settings = json.loads(Path(cached_file(source, PREPROCESSOR_FILE, revision=revision)).read_bytes())
            self.mean, self.std = (torch.tensor(settings[k]).view(-1, 1, 1) for k in ("image_mean", "image_std"))
            if origin["kind"] == "detector":
                model = load_whole(load_detr, source, revision=revision)
            else:
                config = _vision_config(source, revision)
                model = load_whole(AutoModel.from_pretrained, source, "pooler", config=config, revision=revision)
        self.model = model.to(self.device).eval().requires_grad_(False)
        self.bf16 = has_bf16(self.device)
        if self.bf16:  # Cast once, not at each call. Norms and residuals stay in fp32.
            for module in self.model.modules():
                if isinstance(module, nn.Linear | nn.Conv2d):
                    module.to(torch.bfloat16)

    def pixels(self, photo: Photo, label: str | None = None) -> Tensor:
        """The model's (3, size, size) input for one photo."""
        size = self.origin["size"]
        image = open_photo(photo, label).resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3)
        return (torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255 - self.mean) / self.std

    def __call__(self, pixels: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Each photo's fp16 features (regions, width) and boxes (regions, 4), on the CPU."""
        # A CPU gains nothing from batches, and alone a photo rounds the same way every time.
        batches = [[one] for one in pixels] if self.device.type == "cpu" else [list(pixels)]
        regions: list[tuple[Tensor, Tensor]] = []
        for batch in filter(None, batches):
            with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
                output = self.model(torch.stack(batch).to(self.device), output_hidden_states="layers" in self.origin)
            features, boxes = self._objects(output) if self.origin["kind"] == "detector" else self._cells(output)
            regions += zip(features.half().cpu(), boxes.cpu(), strict=True)
        return regions

    def _cells(self, output: Any) -> tuple[Tensor, Tensor]:
        """Average the feature map over a grid. Each box is the window that its cell averages."""
        cells = output.last_hidden_state.float()
        if self.origin["kind"] == "patch":
            # The last layer knows what a patch shows, but has lost much of its colour, which the first still has.
            first = output.hidden_states[0].float()
            cells = torch.cat([nn.functional.layer_norm(first, first.shape[-1:]), cells], -1)
            side = self.origin["size"] // self.model.config.patch_size
            cells = cells[:, -(side**2) :].mT.unflatten(2, (side, side))  # Global tokens come first.
        side = cells.shape[-1]
        edges = torch.arange(GRID + 1) * side / GRID
        low, high = edges[:-1].floor() / side, edges[1:].ceil() / side
        boxes = torch.cat([torch.cartesian_prod(low, low).flip(1), torch.cartesian_prod(high, high).flip(1)], 1)
        features = nn.functional.adaptive_avg_pool2d(cells, GRID).flatten(2).mT
        return features.contiguous(), boxes.expand(len(cells), -1, -1)

    def _objects(self, output: Any) -> tuple[Tensor, Tensor]:
        """The decoder's states for its most confident objects."""
        confidence = output.logits.float().softmax(-1)[..., :-1].amax(-1)  # The last class is "no object".
        best = confidence.topk(self.origin["regions"]).indices[..., None]
        centre, extent = output.pred_boxes.float().take_along_dim(best, 1).split(2, -1)
        boxes = torch.cat([centre - extent / 2, centre + extent / 2], -1).clamp(0, 1)
        return output.last_hidden_state.take_along_dim(best, 1), boxes
