"""The variant table. It drives listing, construction, Auto registration, studies and the contract tests."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from updn.errors import require_known


@dataclass(frozen=True)
class Variant:
    name: str
    encoder: str  # "gru" stands for `UpdnGruForVisualQuestionAnswering` in `updn.modeling.encoders.gru`.
    description: str
    fields: dict[str, Any] = field(default_factory=dict)  # Config fields that differ from the defaults.
    tables: tuple[int, ...] = ()  # The question-encoder paper's tables that have this model...
    vqa_cp: float | None = None  # ...and its accuracy there on VQA-CP v2 test
    vqav2: float | None = None  # and on VQAv2 validation.
    ori: float | None = None  # Its accuracy in Table 1 of the rephrasings paper, on original
    rep: float | None = None  # and on rephrased questions.
    lxmert_epochs: int = 4  # In the recipe `lxmert`.
    built: type | None = None  # The model class of a plug-in.

    rate = 1e-3  # The learning rate in the default recipe,
    pretrained_rate = 0.05  # the multiple of it for layers from another checkpoint,
    paper_rate = 2e-4  # and the rate in the recipe `encoders-paper`.

    @property
    def model_class(self) -> Any:
        if self.built:
            return self.built
        module = import_module(f"updn.modeling.encoders.{self.encoder}")
        return getattr(module, f"Updn{self.encoder.title()}ForVisualQuestionAnswering")

    @property
    def paper_figures(self) -> dict[str, float]:
        figures = {"vqa-cp-v2": self.vqa_cp, "vqav2": self.vqav2, "ori": self.ori, "rep": self.rep}
        return {name: value for name, value in figures.items() if value is not None}

    @property
    def paper_tables(self) -> dict[str, list[int]]:
        tables = {"question-encoders": list(self.tables), "rephrasings": [1] if self.ori else []}
        return {paper: numbers for paper, numbers in tables.items() if numbers}


class BertVariant(Variant):
    paper_rate = 2e-5


class LxmertVariant(BertVariant):
    rate = 1e-4
    pretrained_rate = 0.5


_SUM = {"pooling": "sum"}
_BOTH_WAYS = {"bidirectional": True}
_NOPOS = {"position_embeddings": False}
_CNN = _NOPOS | {"conv": True}
_ONE_LAYER = {"num_layers": 1}
_FROM_BERT = {"encoder_name": "google-bert/bert-base-uncased"}
_FROM_LXMERT = {"encoder_name": "unc-nlp/lxmert-base-uncased", "initialization": "pretrained"}

# fmt: off
_TABLE = [
    Variant("grounded", "grounded", "A small GRU, with attention and answers tied to SigLIP's image-text space"),
    Variant("gru", "gru", "GRU, final state (the original UpDn)", {}, (1, 2), 39.87, 63.33, 63.13, 54.27),
    Variant("gru-sum", "gru", "GRU, sum-pooled", _SUM, (2,), 41.02, 64.20),
    Variant("bigru", "gru", "Bidirectional GRU, final states", _BOTH_WAYS, (2,), 40.30, 62.76),
    Variant("bigru-sum", "gru", "Bidirectional GRU, sum-pooled", _BOTH_WAYS | _SUM, (2,), 41.60, 63.84),
    Variant("transformer", "transformer", "One Transformer layer over GloVe", {}, (7,), 40.82, 64.34),
    Variant("transformer-nopos", "transformer", "Transformer without positions", _NOPOS, (7,), 42.44, 63.91),
    Variant("transformer-cnn", "transformer", "Transformer, 1-D CNN for positions", _CNN, (7,), 42.91, 63.79),
    Variant("gat", "gat", "Graph attention, then a 1-D CNN", {}, (1, 3, 5, 6, 7, 8), 45.88, 62.51),
    Variant("gat-sdpa", "gat", "GAT with scaled dot products", {"attention": "sdpa"}, (8,), 43.84, 62.84),
    Variant("gat-split-sdpa", "gat", "GAT with scaled dot products and split heads",
            {"attention": "split-sdpa"}, (8,), 43.09, 62.79),
    BertVariant("bert", "bert", "BERT-base, fine-tuned", {}, (1, 3, 4, 6), 40.16, 65.42),
    BertVariant("bert-nopos", "bert", "BERT without positions", _NOPOS, (3, 4), 40.69, 65.00),
    BertVariant("bert-cnn", "bert", "BERT, 1-D CNN for positions", _CNN, (3, 4), 41.10, 65.29),
    BertVariant("bert-1layer", "bert", "BERT's first layer", _ONE_LAYER, (6,), 42.03, 64.26),
    BertVariant("mmt", "mmt", "LXMERT's nine language layers", {}, (1, 3, 4, 5, 6), 41.05, 65.75),
    BertVariant("mmt-nopos", "mmt", "MMT without positions", _NOPOS, (3, 4), 41.77, 64.91),
    BertVariant("mmt-cnn", "mmt", "MMT, 1-D CNN for positions", _CNN, (3, 4), 41.92, 65.22),
    BertVariant("mmt-1layer", "mmt", "MMT's first layer", _ONE_LAYER, (6,), 41.93, 64.53),
    BertVariant("mmt-bert-init", "mmt", "MMT without vision-language pretraining", _FROM_BERT, (5,), 40.87, 64.72),
    Variant("sbert", "sbert", "Frozen Sentence-BERT, then one layer", ori=62.50, rep=57.21),
    LxmertVariant("lxmert-scratch", "lxmert", "Full LXMERT, random weights (a)",
                  ori=63.86, rep=54.79, lxmert_epochs=17),
    LxmertVariant("lxmert-bert-init", "lxmert", "Full LXMERT, language layers from BERT (b)",
                  {"initialization": "language"}, ori=64.86, rep=58.21, lxmert_epochs=10),
    LxmertVariant("lxmert-pretrained", "lxmert", "Full LXMERT, pretrained (c)",
                  _FROM_LXMERT, ori=73.61, rep=66.27),
]
# fmt: on

VARIANTS = {variant.name: variant for variant in _TABLE}


def get_variant(name: str) -> Variant:
    require_known("variant", VARIANTS, name)
    return VARIANTS[name]
