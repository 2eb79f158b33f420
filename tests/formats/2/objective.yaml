experiment: objective.py:objective
search: {minimize: value, candidates: 6, confirm: 2}
