# Classify sequences from a file: a small search to copy for your own data.
experiment: classify
repeats: 3
params:
  data: dialects.csv # made-up words from three Markov chains
  sequence: sequence # columns, by name or by position from 0
  label: label
search:
  space:
    hidden: [16, 32]
    segment: {low: 3, high: 8, step: 1}
    learning_rate: {low: 0.02, high: 0.3, log: true}
  maximize: validation_accuracy
  candidates: 12
keep: [weights]
