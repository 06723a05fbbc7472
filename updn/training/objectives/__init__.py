"""Training losses, by family. This table imports none of them, so that `--help` is instant."""

OBJECTIVES = {
    "bce": "base:Objective",
    "robust": "robust:Robust",
    "rubi": "question_branch:Rubi",
    "bias-product": "ensembles:BiasProduct",
    "learned-mixin": "ensembles:LearnedMixin",
    "lmh": "ensembles:LearnedMixinEntropy",
    "lpf": "question_branch:Lpf",
    "gge": "question_branch:Gge",
    "ssl": "mismatched_pairs:Ssl",
    "cf-vqa": "question_branch:CfVqa",
    "rmlvqa": "rmlvqa:Rmlvqa",
    "d-vqa": "mismatched_pairs:DVqa",
}
