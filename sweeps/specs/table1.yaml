# Table 1 of Glüge et al. (2012): 100 networks for each algorithm and sequence length.
experiment: latching
repeats: 100
params:
  data_seed: 0 # one pair of sets for each length, as in the paper; null draws fresh ones
grid:
  method:
    - {algorithm: ebptt-2012, learning_rate: 0.6, momentum: 0.5} # the equations as printed
    - {algorithm: ebptt, learning_rate: 0.6, momentum: 0.5} # the exact gradient
    - {algorithm: ertrl, learning_rate: 0.1, momentum: 0.4}
  task:
    - {length: 60, set_size: 50}
    - {length: 70, set_size: 80}
    - {length: 80, set_size: 100}
    - {length: 90, set_size: 150}
    - {length: 100, set_size: 150}
    - {length: 110, set_size: 300}
    - {length: 120, set_size: 400}
    - {length: 130, set_size: 500}
views: [table1]
