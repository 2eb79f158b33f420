# Why eBPTT loses in Glüge et al. (2012): each departure from the gradient, at both pairs of rates.
experiment: latching
repeats: 50
grid:
  rule:
    - algorithm: ebptt # with all three switches on, this is ebptt-2012
      split_derivative: [false, true]
      previous_tail: [false, true]
      previous_input: [false, true]
    - algorithm: ertrl # the control: the exact gradient again, by other arithmetic
  rates:
    - {learning_rate: 0.1, momentum: 0.4} # the paper's for eRTRL
    - {learning_rate: 0.6, momentum: 0.5} # and for eBPTT
  task:
    - {length: 60, set_size: 50}
    - {length: 80, set_size: 100}
    - {length: 110, set_size: 300}
views: [ablation]
