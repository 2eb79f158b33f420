# A sweep over your own function: gradient descent on a noisy bowl
experiment: own.py:descend
repeats: 10
params:
  steps: 50
grid:
  rate: {low: 0.001, high: 1, points: 4, log: true}
  optimiser:
    - {momentum: 0}
    - {momentum: [0.5, 0.9], nesterov: [false, true]}
