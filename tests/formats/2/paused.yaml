experiment: paused.py:train
search:
  space: {rate: {low: 0, high: 1}}
  minimize: loss
  max_steps: 9
  total_steps: 30
  confirm: 2
