"""A Ray cluster on the hosts of `hosts`: a head that runs no trials, and workers of one core."""

import json

from hosts import Host, Network

HEAD = "10.77.0.10"
# A dead link is noticed in about 15 s instead of a minute.
IMPATIENT = {
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 4000,
    "health_check_failure_threshold": 3,
}


class Lab:
    def __init__(self, folder):
        self.network, self.numbers = Network(folder), iter(range(11, 100))
        self.start_head()
        self.add_worker()
        self.add_worker()

    def start_head(self, cpus=0):
        self.head, self.workers = Host(self.network, "head", 10), []
        (self.head.home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes for a cloud
        self._start_ray(
            self.head,
            f"--head --num-cpus={cpus} --dashboard-host={HEAD} "
            f"--system-config='{json.dumps(IMPATIENT)}'",
        )

    def add_worker(self):
        number = next(self.numbers)
        host = Host(self.network, f"worker{number}", number)
        self._start_ray(host, f"--address={HEAD}:6379 --num-cpus=1")
        self.workers.append(host)
        return host

    def power_off(self):
        for host in self.network.hosts:
            host.power_off()

    def files_holding(self, text):
        """On the disks of all hosts: in Ray's folder, the workers' folders and the results."""
        script = f"grep -rlsF -D skip {text} /run/tmp /run/home/rnn-sweeps-results || true"
        return [line for host in (self.head, *self.workers) for line in host.run(script).split()]

    def _start_ray(self, host, options):
        host.run(
            f"ray start --node-ip-address={host.address} --object-store-memory=100000000 {options}"
        )
