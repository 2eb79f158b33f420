experiment: classify
params: {data: words.csv, hidden: 4, max_epochs: 25}
keep: [weights]
