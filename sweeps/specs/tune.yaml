# Search for the learning rate and momentum at which eBPTT latches soonest, at T = 60 and 130.
experiment: latching
repeats: 64 # enough to expose a rare failure; a hopeless candidate is dropped after a few
params:
  algorithm: ebptt
grid:
  task:
    - {length: 60, set_size: 50}
    - {length: 130, set_size: 500}
search:
  space: # the range of the paper's grid
    learning_rate: {low: 0.1, high: 0.9, log: true}
    momentum: {low: 0.1, high: 0.9}
  minimize: epochs # a network that fails counts max_epochs, 1,000
  sampler: tpe
  candidates: 32
  parallel: 4
  confirm: 100
views: [search, tune]
