# Speakers from speech (UEA JapaneseVowels). Add: --set params.data=TRAIN.ts --set params.test_data=TEST.ts
experiment: classify
repeats: 8 # each validates on another fifth of the training file
params:
  refit: true # and is then trained again on all of it
search:
  space:
    segment: {low: 2, high: 8, step: 1}
    learning_rate: {low: 0.05, high: 0.4, log: true}
    init_scale: {low: 0.1, high: 1, log: true}
    self_excitation: [0, 3, 4]
    noise: {low: 0.2, high: 1}
  maximize: validation_accuracy
  candidates: 30
  parallel: 4
  confirm: 20
keep: [weights]
