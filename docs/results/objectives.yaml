variants: [gru, gat]
objectives: [bce, rubi, bias-product, learned-mixin, lmh, robust]
seeds: [0]
set: {hidden_size: 512}
