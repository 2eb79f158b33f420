# A lab's own Linux machines as a Ray cluster. See docs/cluster.md.
# From this folder: RAY_UP_enable_autoscaler_v2=0 ray up cluster.yaml
cluster_name: rnn-sweeps

# Edit the hosts and the login; nothing else needs to change.
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]
auth:
  ssh_user: you
  ssh_private_key: ~/.ssh/rnn_sweeps  # Ray copies it to the head, so make one for this alone

# Only the package goes to the hosts, not your results or environment.
file_mounts:
  ~/rnn-sweeps/install.sh: sweeps/cluster/install.sh
  ~/rnn-sweeps/upload/pyproject.toml: pyproject.toml
  ~/rnn-sweeps/upload/README.md: README.md
  ~/rnn-sweeps/upload/sweeps: sweeps
  ~/rnn-sweeps/upload/kernels: kernels
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - bash ~/rnn-sweeps/install.sh

# The dashboard listens on the head's loopback; `ray dashboard cluster.yaml` tunnels to it.
head_start_ray_commands:
  - . ~/rnn-sweeps/activate; ray stop
  - >-
    . ~/rnn-sweeps/activate; ulimit -n $(ulimit -Hn);
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - . ~/rnn-sweeps/activate; ray stop
  - . ~/rnn-sweeps/activate; ulimit -n $(ulimit -Hn); ray start --address=$RAY_HEAD_IP:6379
