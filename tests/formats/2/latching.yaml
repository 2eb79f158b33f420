experiment: latching
params: {length: 12, key_length: 4, set_size: 10, segment: 4, max_epochs: 5}
keep: [weights]
