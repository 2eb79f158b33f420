experiment: classify
params: {data: words.csv, hidden: 4, segment: 3, max_epochs: 4}
grid: {learning_rate: [0.05, 0.1]}
keep: [weights, curves]
