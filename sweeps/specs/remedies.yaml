# Phan & Hagan's remedies for spurious valleys, each from 300 starts on four plants
experiment: identify
repeats: 300          # each has its own start and its own noise-free data, shared by all methods
views: [remedies]
params:
  validation: 0       # the last weights count, as they are
  scale: false
  warmup: 0
  final_iterations: 300
grid:
  optimizer: [lm, bfgs]
  task:
    - plant: linear   # eq. 20: only w1 and w2 are trained
      length: 50
      net:
        layer_sizes: [1]
        connections:
          - {kind: IW, to: 1, from: 1, delay: 1, weight: 1, fixed: true}
          - {kind: LW, to: 1, from: 1, delay: 1}
          - {kind: LW, to: 1, from: 1, delay: 2}
    - plant: tanh     # eq. 41-42
      length: 50
      net:
        layer_sizes: [1, 1]
        activations: [tanh, tanh]
        connections:
          - {kind: IW, to: 1, from: 1, delay: 0, weight: 1, fixed: true}
          - {kind: LW, to: 1, from: 1, delay: 1}
          - {kind: LW, to: 1, from: 2, delay: 1}
          - {kind: LW, to: 2, from: 1, delay: 1, weight: 1, fixed: true}
    - {plant: narx, length: 50, hidden: 2, input_delays: {value: [1]}, output_delays: 2}
    - {plant: maglev, length: 100, hidden: 3, input_delays: {value: [1, 2]}, output_delays: 2}
  method:
    # One remedy at a time, from large weights
    - &plain {init_scale: 5, linear_path: false, horizon: full, penalty: 0}
    - {<<: *plain, horizon: short, horizons: {value: [4, 6, 10, 15, 25]}}
    - &segments {<<: *plain, horizon: segments, horizons: {value: [2, 3, 5, 10, 25]}}
    - {<<: *plain, penalty: 1, penalty_decay: 0.2154}
    - {<<: *plain, stability: stages}
    - {<<: *plain, switch: gradient, records: 10, average: 1}
    - {<<: *plain, perturb: 0.1}
    - {<<: *plain, records: 5, average: 5}
    # All together, without and with the stability constraint
    - &all {<<: *segments, penalty: 1, penalty_decay: 0.2154, switch: gradient, perturb: 0.1,
            records: 10, average: 5}
    - {<<: *all, stability: stages}
    # Controls
    - {<<: *plain, switch: always, records: 10, average: 1}
    - {<<: *plain, stability: start}
    - {<<: *plain, init_scale: 0.5}
    # Candidates for the default, each on one sequence; the last is the default
    - {init_scale: 0.5, linear_path: false, horizon: full}
    - {init_scale: 0.5, linear_path: false}
    - {init_scale: 0.5, horizon: full, penalty: 0}
    - {init_scale: 0.5, horizon: full}
    - {init_scale: 0.5}
    # The default, on as much data as all the remedies together have
    - {records: 5, average: 5}
