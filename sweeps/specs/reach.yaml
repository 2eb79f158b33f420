# Past the paper: how long a sequence can ten units a level latch, and by what means?
experiment: latching
repeats: 100
params:
  set_size: 200
  max_epochs: 200
grid:
  recipe:
    - # all four means, with the paper's segment length and with others
      length: [130, 300, 1000, 3000, 10000]
      segment: [10, 15, 25]
      growth: 3
      clip: 0.3
      self_excitation: 6
      init_scale: 0.5
    # each left out in turn
    - {length: [130, 300, 1000], clip: 0.3, self_excitation: 6, init_scale: 0.5}
    - {length: [130, 300, 1000], growth: 3, self_excitation: 6, init_scale: 0.5}
    - {length: [130, 300, 1000], growth: 3, clip: 0.3, init_scale: 0.5}
    - {length: [130, 300, 1000], growth: 3, clip: 0.3, self_excitation: 6}
    - {length: [130, 300]} # the paper's training
views: [reach]
