"""Training losses, one file for each method. This table imports none of them, so that `--help` is instant."""

OBJECTIVES = {
    "bce": "base:Objective",
    "robust": "robust:Robust",
    "rubi": "rubi:Rubi",
    "bias-product": "ensembles:BiasProduct",
    "learned-mixin": "ensembles:LearnedMixin",
    "lmh": "ensembles:LearnedMixinEntropy",
    "lpf": "lpf:Lpf",
    "gge": "gge:Gge",
    "ssl": "ssl:Ssl",
    "cf-vqa": "cf_vqa:CfVqa",
    "rmlvqa": "rmlvqa:Rmlvqa",
    "d-vqa": "d_vqa:DVqa",
}
