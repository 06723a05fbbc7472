variants: [gat]
objectives: [robust]
seeds: [0, 1, 2]
