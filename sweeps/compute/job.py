"""What a plan's workers are sent once, before any trial."""

import pickle

from sweeps.planning.plan import Plan
from sweeps.worker import attachments
from sweeps.worker.job import Job
from sweeps.worker.position import Goal


def job_of(plan: Plan) -> Job:
    numba = ("numba",) if "numba" in plan.program.sources.libraries else ()
    preload, reference = plan.options.preload + numba, plan.program.reference
    # As a buffer, Ray keeps the files' content once on each node, outside the pickle.
    snapshot = plan.snapshot._replace(content=pickle.PickleBuffer(plan.snapshot.content))
    return Job(
        program=plan.program,
        snapshot=snapshot,
        seed=plan.spec.seed,
        timeout=plan.spec.timeout,
        keep=frozenset(plan.spec.keep),
        supplied=plan.parameters.supplied,
        reuse=plan.reuses_processes,
        preload=preload,
        own_modules=(str(reference).partition(":")[0], *preload)
        if plan.program.is_built_in
        else (),
        attachments={
            mark: attachments.pack(value)
            for mark, value in plan.parameters.attachments.sent.items()
        },
        threads=max(int(plan.spec.resources.cpus), 1),
        gpus=plan.spec.resources.gpus,
        variables=plan.spec.variables,
        env_files=plan.origin.env_files,
        generation=plan.generation,
        goal=Goal.of(dict(plan.spec.search or {})),
    )
