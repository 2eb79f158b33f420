# The figures of Phan and Hagan (2013): error surfaces, their valleys and the predicted curves.
experiment: surface
seed: 0 # picks the input sequence, and with it the root valleys
params:
  plant: maglev
grid:
  case:
    - net: [linear, tanh] # Figs. 3, 5, 6 and 10-13
      length: [7, 15]
      w1: &w1 {value: {low: -6, high: 6, points: 481}}
      w2: &w2 {value: {low: -7, high: 5, points: 385}}
    - {average: true, length: [7, 15], w1: *w1, w2: *w2} # Figs. 7-9
    - net: tanh # Fig. 1: a line search from where, for this input, valleys crowd
      length: 100
      origin: {value: [-4.391807, -4]}
      w1: {value: {direction: descent, low: 0, high: 6.0e-7, points: 2001}}
      w2: 0
    - net: # section V
        value:
          layer_sizes: [2, 1]
          activations: [linear, linear]
          connections:
            - {kind: IW, to: 1, from: 1, delay: 1, weight: [[1], [0.5]]}
            - {kind: LW, to: 1, from: 1, delay: 1, weight: [[0.5, -0.4], [0.3, 0.2]]}
            - {kind: LW, to: 1, from: 2, delay: 2, weight: [[0.1], [-0.3]]}
            - {kind: LW, to: 2, from: 1, delay: 0, weight: [[0.8, 0.4]]}
      length: 15
      w1: {value: {weight: "LW1,1(1)[0,0]", low: -6, high: 6, points: 241}}
      w2: {value: {weight: "LW1,2(2)[0,0]", low: -7, high: 5, points: 241}}
views: [valleys]
