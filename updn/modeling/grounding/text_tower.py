"""Embed words and answers with the text half of the model that made the features."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedTokenizerFast, SiglipTextConfig, SiglipTextModel

from updn.configuration.origin import Origin
from updn.modeling.pretrained import fetching, load_whole
from updn.modeling.vision.extractor import has_bf16

PROMPT = "a photo of {}."
BATCH_SIZE = 32


class TextTower:
    """The text model that `origin` names. `folder` holds its files if it is a bundled one."""

    def __init__(self, origin: Origin, folder: Path | None, device: torch.device):
        source, revision = (str(folder), None) if folder else (origin["name"], origin["revision"])
        with fetching(source):
            fields = PreTrainedConfig.get_config_dict(source, revision=revision)[0].get("text_config", {})
            self.tokenizer = PreTrainedTokenizerFast.from_pretrained(
                source, revision=revision, config=PreTrainedConfig()
            )
        # SigLIP uses neither token, and its config's defaults for them draw a warning.
        config = SiglipTextConfig.from_dict(fields | {"bos_token_id": None, "eos_token_id": None})
        self.model = load_whole(SiglipTextModel.from_pretrained, source, config=config, revision=revision)
        self.model.to(device).eval()
        self.bf16 = has_bf16(device)
        for module in self.model.modules():
            if self.bf16 and isinstance(module, nn.Linear):
                module.bfloat16()

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """(texts, width) unit vectors, in fp16 on the CPU."""
        found, device, length = [], self.model.device, self.model.config.max_position_embeddings
        for start in range(0, len(texts), BATCH_SIZE):
            prompts = [PROMPT.format(text.lower()) for text in texts[start : start + BATCH_SIZE]]
            # SigLIP was trained on padding to the full length, and with no mask.
            ids = self.tokenizer(prompts, padding="max_length", max_length=length, truncation=True).input_ids
            with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
                found.append(self.model(torch.tensor(ids, device=device)).pooler_output.float())
        return nn.functional.normalize(torch.cat(found)).half().cpu()
