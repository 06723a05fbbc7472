"""Turn photos into region features with a Hugging Face vision model."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import CONFIG_MAPPING, AutoModel, PreTrainedConfig
from transformers.utils import cached_file

from updn.configuration.origin import Origin
from updn.modeling.pretrained import fetching, load_whole
from updn.modeling.vision.photos import Photo, open_photo

GRID = 6


def has_bf16(device: torch.device) -> bool:
    """Whether `device` multiplies bf16 natively. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def vision_config(source: str, revision: str | None = None) -> Any:
    """The config of a vision model, or of the vision tower of an image-text model."""
    fields = PreTrainedConfig.get_config_dict(source, revision=revision)[0]
    if (kind := fields["model_type"]) in ("clip", "siglip"):
        kind, fields = f"{kind}_vision_model", fields["vision_config"]
    return CONFIG_MAPPING[kind].from_dict(fields)


def grid(side: int) -> tuple[Tensor, Tensor]:
    """For each cell of the grid, which of side × side patches it covers, and its box."""
    edges = torch.arange(GRID + 1) * side / GRID
    low, high, places = edges[:-1].floor(), edges[1:].ceil(), torch.arange(side)
    spans = ((low[:, None] <= places) & (places < high[:, None])).float()
    boxes = torch.cat([torch.cartesian_prod(low, low).flip(1), torch.cartesian_prod(high, high).flip(1)], 1)
    return torch.kron(spans, spans), boxes / side


class RegionExtractor:
    """The vision model that `origin` names. `folder` holds its files if it is a bundled one.

    Every photo is resized whole to one square, so nothing is cropped or padded and no photo affects another.
    """

    def __new__(cls, origin: Origin, *_: object, **__: object) -> "RegionExtractor":
        return super().__new__(extractor_class(origin))

    def __init__(self, origin: Origin, folder: str | Path | None = None, device: str | torch.device = "cpu"):
        self.origin, self.device = origin, torch.device(device)
        source, revision = (str(folder), None) if origin.get("bundled") else (origin["name"], origin["revision"])
        with fetching(source):
            settings = json.loads(Path(cached_file(source, "preprocessor_config.json", revision=revision)).read_bytes())
            self.mean, self.std = (torch.tensor(settings[k]).view(-1, 1, 1) for k in ("image_mean", "image_std"))
            self.model = self.load(source, revision).to(self.device).eval().requires_grad_(False)
        self.dtype = torch.bfloat16 if has_bf16(self.device) else torch.float32
        self.batch_size = 1 if self.device.type == "cpu" else 64  # A CPU gains nothing from a batch.
        for module in self.model.modules():  # Cast once, not at each call. Norms and residuals stay in fp32.
            if isinstance(module, nn.Linear | nn.Conv2d):
                module.to(self.dtype)

    def load(self, source: str, revision: str | None) -> Any:
        config = vision_config(source, revision)
        return load_whole(AutoModel.from_pretrained, source, "pooler", config=config, revision=revision)

    def pixels(self, photo: Photo, label: str | None = None) -> Tensor:
        """The model's (3, size, size) input for one photo."""
        size = self.origin["size"]
        image = open_photo(photo, label).resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3)
        return (torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255 - self.mean) / self.std

    @torch.no_grad()
    def __call__(self, pixels: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Each photo's fp16 features (regions, width) and boxes (regions, 4), on the CPU."""
        found: list[tuple[Tensor, Tensor]] = []
        for start in range(0, len(pixels), self.batch_size):
            batch = torch.stack(list(pixels[start : start + self.batch_size])).to(self.device)
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
                output = self.model(batch, output_hidden_states="layers" in self.origin)
            features, boxes = self.regions(output)
            found += zip(features.half().cpu(), boxes.cpu(), strict=True)
        return found

    def regions(self, output: Any) -> tuple[Tensor, Tensor]:
        """(photos, regions, width) features and (photos, regions, 4) boxes, from the model's output."""
        raise NotImplementedError


def extractor_class(origin: Origin | None) -> type[RegionExtractor]:
    chosen: type[RegionExtractor] = RegionExtractor
    if origin and "shared" in origin:
        from updn.modeling.vision.shared import SharedSpaceExtractor as chosen
    elif origin and origin.get("kind") == "detector":
        from updn.modeling.vision.detr import ObjectExtractor as chosen
    elif origin and "kind" in origin:
        from updn.modeling.vision.patches import GridExtractor as chosen
    return chosen
