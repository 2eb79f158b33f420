# Classify sequences from a file: a small search to copy for your own data.
experiment: classify
repeats: 3
params:
  data: dialects.csv # made-up words from three Markov chains
  sequence: sequence # columns, by name or by position from 0
  label: label
search:
  space:
    cell: [gru, lstm]
    hidden: [8, 16, 32]
    learning_rate: {low: 0.002, high: 0.05, log: true}
  maximize: validation_accuracy
  candidates: 12
keep: [weights]
