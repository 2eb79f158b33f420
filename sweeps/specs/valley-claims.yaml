# Do valleys multiply, narrow and deepen with Q, and ignore the targets? 100 input sequences.
experiment: surface
repeats: 100 # a repeat has one input sequence, cut to each length
params:
  w1: {low: -8, high: 8, points: 33}
  w2: {low: -5, high: 0.5, points: 2} # one row among the architecture valleys, one clear of them
grid:
  plant: [maglev, noise] # unrelated targets for the same inputs
  case:
    - {net: linear, length: [7, 15, 25, 50, 100]}
    - {net: tanh, length: [7, 15, 25]}
views: [valley_claims]
