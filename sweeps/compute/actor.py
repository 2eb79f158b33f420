"""The class of our Ray actors."""

import ray

from sweeps.worker.runner import Job, Worker


class Actor(Worker):
    def begin(self, job: Job) -> tuple[str, str]:
        context = ray.get_runtime_context()
        logs = context.worker.node.get_logs_dir_path()
        return self.start(job, logs), context.get_node_id()
