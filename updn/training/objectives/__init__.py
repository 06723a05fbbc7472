"""Training losses, by family. This table imports none of them, so that `--help` is instant."""

OBJECTIVES = {
    "bce": "base:Objective",
    "robust": "robust:Robust",
    "rubi": "ensembles:Rubi",
    "bias-product": "ensembles:BiasProduct",
    "learned-mixin": "ensembles:LearnedMixin",
    "lmh": "ensembles:LearnedMixinEntropy",
    "lpf": "ensembles:Lpf",
    "gge": "ensembles:Gge",
    "ssl": "mismatched_pairs:Ssl",
    "cf-vqa": "ensembles:CfVqa",
    "rmlvqa": "rmlvqa:Rmlvqa",
    "d-vqa": "mismatched_pairs:DVqa",
}
