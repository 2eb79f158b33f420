"""The class of our Ray actors."""

from pathlib import Path

import ray

from sweeps.worker.job import Job
from sweeps.worker.supervisor import Supervisor


class Actor(Supervisor):
    def begin(self, job: Job) -> str:
        """Returns the id of its node."""
        context = ray.get_runtime_context()
        self.start(job, Path(context.worker.node.get_session_dir_path()))
        return context.get_node_id()
