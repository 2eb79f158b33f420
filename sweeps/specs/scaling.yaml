# Figure 4 of Glüge et al. (2012): the time for 100 epochs of 50 sequences, by network size.
# It is a timing, so run it on a quiet machine, with --workers 1.
experiment: latching
repeats: 3
params: {length: 60, stop_mse: 0}
grid:
  case: # large networks train on fewer sequences, and their times are scaled up
    - {algorithm: ebptt, hidden: [10, 20, 50, 100], max_epochs: 100, set_size: 50}
    - {algorithm: ebptt, hidden: 200, max_epochs: 50, set_size: 20}
    - {algorithm: ebptt, hidden: [500, 1000], max_epochs: 50, set_size: 2}
    - {algorithm: ertrl, hidden: 10, max_epochs: 100, set_size: 50}
    - {algorithm: ertrl, hidden: 20, max_epochs: 20, set_size: 50}
    - {algorithm: ertrl, hidden: 50, max_epochs: 10, set_size: 4}
    - {algorithm: ertrl, hidden: 100, max_epochs: 2, set_size: 2}
    - {algorithm: ertrl, hidden: 200, max_epochs: 1, set_size: 1}
views: [scaling]
