command: python script.py {x}
grid: {x: [1, 2]}
runtime_env: {env_vars: {SHIFT: "10"}}
