# Splice junctions in DNA (UCI data set 69). Add: --set params.data=splice.data
experiment: classify
repeats: 3
params:
  label: 0
  sequence: 2
  max_epochs: 60
search:
  space:
    hidden: {low: 24, high: 48, step: 8}
    segment: {low: 5, high: 10, step: 1}
    learning_rate: {low: 0.03, high: 0.2, log: true}
    weight_decay: {low: 1e-6, high: 1e-4, log: true}
  maximize: validation_accuracy
  candidates: 20
  parallel: 4
  confirm: 10
keep: [weights]
