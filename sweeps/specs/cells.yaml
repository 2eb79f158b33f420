# Which cell bridges a long lag? The SMRNN, Elman, GRU and LSTM on three tasks, with one budget.
# For a quick look: --set grid.length=[100] --set search.candidates=4 --set search.confirm=5
experiment: long_lag
repeats: 2
params:
  hidden: 10
  set_size: 1000
  max_epochs: 50
grid:
  task: [latching, adding, temporal_order]
  length: [100, 300, 1000]
  cell: [smrnn, elman, gru, lstm]
search:
  space:
    learning_rate: {low: 0.003, high: 0.1, log: true}
    init_scale: {low: 0.15, high: 1.5, log: true}
  minimize: validation_mse
  sampler: qmc # so that every cell meets the same candidates
  candidates: 8
  confirm: 20
views: [cells]
