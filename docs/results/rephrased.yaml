variants: [gru, {variant: gat, objectives: [bce, robust]}, sbert]
seeds: [0, 1, 2]
set: {hidden_size: 512}
