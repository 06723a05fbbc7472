"""Config of the MMT encoder: LXMERT's language layers, which are a nine-layer BERT."""

from huggingface_hub.dataclasses import strict

from updn.configuration.bert import UpdnBertConfig


@strict
class UpdnMmtConfig(UpdnBertConfig):
    model_type = "updn-mmt"

    encoder_name: str = "unc-nlp/lxmert-base-uncased"
    num_layers: int | None = 9
