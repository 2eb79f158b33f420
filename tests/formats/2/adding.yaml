experiment: adding
params: {length: 10, hidden: 4, max_epochs: 2}
keep: [weights]
