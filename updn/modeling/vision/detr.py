"""Regions from DETR, loaded without timm by renaming its ResNet's weights to the names that Transformers uses."""

from typing import Any

import torch
from torch import Tensor
from transformers import DetrConfig, DetrForObjectDetection, PreTrainedConfig, ResNetConfig

from updn.errors import UpdnError
from updn.modeling.pretrained import load_whole
from updn.modeling.vision.extractor import RegionExtractor

_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}

_BLOCK = r"model\.layer{stage}\.(\d+)\.{part}\."
_TIMM_TO_TRANSFORMERS = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
} | {
    _BLOCK.format(stage=stage + 1, part=old): rf"model.encoder.stages.{stage}.layers.\1.{new}."
    for stage in range(4)
    for old, new in [
        *((f"conv{i + 1}", f"layer.{i}.convolution") for i in range(3)),
        *((f"bn{i + 1}", f"layer.{i}.normalization") for i in range(3)),
        ("downsample.0", "shortcut.convolution"),
        ("downsample.1", "shortcut.normalization"),
    ]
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


class ObjectExtractor(RegionExtractor):
    def load(self, source: str, revision: str | None) -> DetrForObjectDetection:
        return load_whole(load_detr, source, revision=revision)

    def regions(self, output: Any) -> tuple[Tensor, Tensor]:
        """The decoder's states for its most confident objects."""
        confidence = output.logits.float().softmax(-1)[..., :-1].amax(-1)  # The last class is "no object".
        best = confidence.topk(self.origin["regions"]).indices[..., None]
        centre, extent = output.pred_boxes.float().take_along_dim(best, 1).split(2, -1)
        boxes = torch.cat([centre - extent / 2, centre + extent / 2], -1).clamp(0, 1)
        return output.last_hidden_state.take_along_dim(best, 1), boxes
