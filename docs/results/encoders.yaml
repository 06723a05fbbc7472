variants: [gru, gru-sum, bigru, bigru-sum, transformer, transformer-nopos, transformer-cnn, gat, gat-sdpa,
           gat-split-sdpa, sbert, {variant: bert-1layer, seeds: [0]}, {variant: bert, seeds: [0], epochs: 3}]
seeds: [0, 1, 2]
set: {hidden_size: 512}
