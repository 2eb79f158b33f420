experiment: surface
params: {w1: {points: 9}, w2: {points: 5}, length: 7}
