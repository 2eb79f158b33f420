experiment: trial.py:trial
grid: {x: [0.5, 3]}
