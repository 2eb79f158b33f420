experiment: temporal_order
params: {length: 20, hidden: 4, max_epochs: 2}
keep: [weights]
