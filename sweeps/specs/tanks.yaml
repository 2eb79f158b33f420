# Cascaded tanks (doi:10.4121/12960104); needs --set params.data=cascaded_tanks.csv
experiment: identify
repeats: 6
keep: [weights, curves]
params:
  input: uEst
  output: yEst
  test_input: uVal    # scored and reported; a search cannot select on it
  test_output: yVal
  warmup: 50          # the benchmark's rule
search:
  space:
    hidden: {low: 2, high: 8, step: 1}
    input_delays: [2, 4, [0, 4, 8], [0, 4, 8, 16], [0, 4, 8, 16, 32], [0, 8, 16, 24, 32]]
    output_delays: [2, 4, [1, 2, 4, 8], [1, 4, 8], [1, 4, 8, 16]]
    horizon: [full, segments]
    init_scale: {low: 0.1, high: 1, log: true}
    penalty: {low: 1e-4, high: 0.1, log: true}
    penalty_decay: {low: 0.3, high: 0.9}
  minimize: validation_rmse
  sampler: tpe        # on this space the default, gp, settles for a higher validation error
  candidates: 80
  confirm: 20
