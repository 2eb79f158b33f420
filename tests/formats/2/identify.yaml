experiment: identify
params: {data: plant.csv, hidden: 2, stages: 1, stage_iterations: 4, final_iterations: 6, input_delays: 1, output_delays: 1}
keep: [weights]
