# System identification: a linear model against small networks, on a simulated maglev plant
experiment: identify
repeats: 5
keep: [weights, curves]
params:
  plant: maglev       # for your own file, replace these two with data, input and output
  length: 600
grid:
  hidden: [0, 2, 5]
