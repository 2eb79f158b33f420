# The 9 x 9 grid of learning rates and momenta from which Glüge et al. (2012) chose theirs.
experiment: latching
repeats: 100
params: {length: 60, set_size: 50}
grid:
  algorithm: [ebptt-2012, ebptt, ertrl]
  learning_rate: {low: 0.1, high: 0.9, step: 0.1}
  momentum: {low: 0.1, high: 0.9, step: 0.1}
views: [rate_grid]
