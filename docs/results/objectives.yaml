variants:
  - {variant: grounded, seeds: [0, 1, 2]}
  - {variant: gru, seeds: [0], base: gru, set: {hidden_size: 512}, word_vectors: glove.6B.100d.subset.txt}
objectives: [bce, robust, rubi, bias-product, learned-mixin, lmh, lpf, gge, ssl, cf-vqa, rmlvqa, d-vqa]
probes: false
published: true
