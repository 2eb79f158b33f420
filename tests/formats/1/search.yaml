experiment: trial.py:trial
search: {space: {x: [1, 2]}, minimize: y, candidates: 3}
