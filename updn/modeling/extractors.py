"""Find out what features a Hugging Face vision model gives, and turn photos into them."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize, pad
from transformers import CONFIG_MAPPING, AutoModel, DetrConfig, DetrForObjectDetection, PreTrainedConfig, ResNetConfig
from transformers.utils import cached_file

from updn.configuration.origin import TOKENIZER_FILES, Origin, extractor_files
from updn.errors import UpdnError
from updn.modeling.photos import Photo, open_photo
from updn.modeling.pretrained import fetching, load_whole

GRID = 6


def has_bf16(device: torch.device) -> bool:
    """Whether `device` multiplies bf16 natively. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def vision_config(source: str, revision: str | None = None) -> Any:
    """The config of a vision model, or of the vision tower of an image-text model."""
    fields = PreTrainedConfig.get_config_dict(source, revision=revision)[0]
    kind = fields["model_type"]
    if kind in ("clip", "siglip"):
        return CONFIG_MAPPING[f"{kind}_vision_model"].from_dict(fields["vision_config"])
    return CONFIG_MAPPING[kind].from_dict(fields)


def grid(side: int) -> tuple[Tensor, Tensor]:
    """For each cell of the grid, which of side × side patches it covers, and its box."""
    edges = torch.arange(GRID + 1) * side / GRID
    low, high = edges[:-1].floor(), edges[1:].ceil()
    places = torch.arange(side)
    spans = ((low[:, None] <= places) & (places < high[:, None])).float()
    boxes = torch.cat([torch.cartesian_prod(low, low).flip(1), torch.cartesian_prod(high, high).flip(1)], 1)
    return torch.kron(spans, spans), boxes / side


class Tower:
    """A frozen part of the model that `origin` names. `folder` holds its files if it is a bundled one."""

    def __init__(self, origin: Origin, folder: str | Path | None = None, device: str | torch.device = "cpu"):
        self.origin = origin
        self.device = torch.device(device)
        source, revision = (str(folder), None) if origin.get("bundled") else (origin["name"], origin["revision"])
        with fetching(source):
            self.model = self._load(source, revision).to(self.device).eval().requires_grad_(False)
        self.dtype = torch.bfloat16 if has_bf16(self.device) else torch.float32
        for module in self.model.modules():  # Cast once, not at each call. Norms and residuals stay in fp32.
            if isinstance(module, nn.Linear | nn.Conv2d):
                module.to(self.dtype)

    def _load(self, source: str, revision: str | None) -> Any:
        """Read how inputs are prepared, and return the model."""
        raise NotImplementedError

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)


class RegionExtractor(Tower):
    """The vision model. Every photo is resized whole to one square, so none is cropped, padded or affects another."""

    def _load(self, source: str, revision: str | None) -> Any:
        settings = json.loads(Path(cached_file(source, "preprocessor_config.json", revision=revision)).read_bytes())
        self.mean, self.std = (torch.tensor(settings[k]).view(-1, 1, 1) for k in ("image_mean", "image_std"))
        self.batch_size = 1 if self.device.type == "cpu" else 64  # A CPU gains nothing from a batch.
        if self.origin["kind"] == "detector":
            return load_whole(load_detr, source, revision=revision)
        config = vision_config(source, revision)
        model = load_whole(AutoModel.from_pretrained, source, "pooler", config=config, revision=revision)
        if "shared" in self.origin:
            model.use_head = False  # `_shared_cells` runs it for the whole photo too.
        return model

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
            with self._autocast():
                output = self.model(batch, output_hidden_states="layers" in self.origin)
            if self.origin["kind"] == "detector":
                features, boxes = self._objects(output)
            else:
                features, boxes = self._shared_cells(output) if "shared" in self.origin else self._cells(output)
            found += zip(features.half().cpu(), boxes.cpu(), strict=True)
        return found

    def _cells(self, output: Any) -> tuple[Tensor, Tensor]:
        """(photos, regions, width) features and (photos, regions, 4) boxes, from the model's output."""
        patches = output.last_hidden_state.float()
        if self.origin["kind"] == "patch":
            # The last layer knows what a patch shows, but has lost much of its colour, which the first still has.
            first = output.hidden_states[0].float()
            side = self.origin["size"] // self.model.config.patch_size
            patches = torch.cat([layer_norm(first, first.shape[-1:]), patches], -1)
            patches = patches[:, -(side**2) :]  # Global tokens come first.
        else:
            side = patches.shape[-1]
            patches = patches.flatten(2).mT
        cells, boxes = grid(side)
        return (cells / cells.sum(1, keepdim=True)).to(self.device) @ patches, boxes.expand(len(patches), -1, -1)

    def _shared_cells(self, output: Any) -> tuple[Tensor, Tensor]:
        """The first region is the whole photo. The pooling head embeds a region by attending to its patches alone."""
        patches = output.last_hidden_state.float()
        head = self.model.head
        photos, count, width = patches.shape
        cells, boxes = grid(round(count**0.5))
        cells = pad(cells, (0, 0, 1, 0), value=1).to(self.device)
        keys = patches.transpose(0, 1).contiguous().transpose(0, 1)  # In the attention's own order, or it is slow.
        with self._autocast():
            probes = head.probe.expand(photos, len(cells), -1)
            shared = head.attention(probes, keys, keys, attn_mask=cells == 0, need_weights=False)[0].float()
            shared = shared + head.mlp(head.layernorm(shared))
        features = torch.cat([layer_norm(cells @ patches, (width,)), normalize(shared, dim=-1) * width**0.5], -1)
        return features, torch.cat([torch.tensor([[0.0, 0, 1, 1]]), boxes]).expand(photos, -1, -1)

    def _objects(self, output: Any) -> tuple[Tensor, Tensor]:
        """The decoder's states for its most confident objects."""
        confidence = output.logits.float().softmax(-1)[..., :-1].amax(-1)  # The last class is "no object".
        best = confidence.topk(self.origin["regions"]).indices[..., None]
        centre, extent = output.pred_boxes.float().take_along_dim(best, 1).split(2, -1)
        boxes = torch.cat([centre - extent / 2, centre + extent / 2], -1).clamp(0, 1)
        return output.last_hidden_state.take_along_dim(best, 1), boxes


_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}

_BLOCK_PARTS = {
    "conv1": "layer.0.convolution",
    "conv2": "layer.1.convolution",
    "conv3": "layer.2.convolution",
    "bn1": "layer.0.normalization",
    "bn2": "layer.1.normalization",
    "bn3": "layer.2.normalization",
    "downsample.0": "shortcut.convolution",
    "downsample.1": "shortcut.normalization",
}
_TIMM_TO_TRANSFORMERS = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
} | {
    rf"model\.layer{stage + 1}\.(\d+)\.{old}\.": rf"model.encoder.stages.{stage}.layers.\1.{new}."
    for stage in range(4)
    for old, new in _BLOCK_PARTS.items()
}


def load_detr(source: str, **options: Any) -> Any:
    """`from_pretrained` for a DETR checkpoint in either layout."""
    fields, _ = PreTrainedConfig.get_config_dict(source, revision=options.get("revision"))
    backbone = fields.get("backbone_config") or fields | {"model_type": "timm_backbone"}
    if backbone["model_type"] == "timm_backbone":
        depths = _DEPTHS.get(backbone.get("backbone") or "resnet50")
        if depths is None or fields.get("dilation"):
            raise UpdnError(f"{source}: only DETR with an undilated ResNet-50 or ResNet-101 is supported.")
        resnet = ResNetConfig(depths=depths, out_features=["stage4"])
        options["config"] = DetrConfig.from_dict(fields | {"backbone": None, "backbone_config": resnet})
        options["key_mapping"] = _TIMM_TO_TRANSFORMERS
    return DetrForObjectDetection.from_pretrained(source, **options)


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
