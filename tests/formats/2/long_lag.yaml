experiment: long_lag
params: {task: adding, length: 10, hidden: 4, cell: lstm, max_epochs: 2}
keep: [weights]
