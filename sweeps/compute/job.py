"""What a plan's workers are sent once, before any trial."""

from sweeps.planning.plan import Plan
from sweeps.worker.runner import Job


def job_of(plan: Plan) -> Job:
    numba = ("numba",) if "numba" in plan.program.sources.libraries else ()
    return Job(
        program=plan.program,
        workdir=str(plan.origin.workdir),
        seed=plan.spec.seed,
        timeout=plan.spec.timeout,
        keep=frozenset(plan.spec.keep),
        supplied=plan.parameters.supplied,
        preload=plan.options.preload + numba,
        attachments=plan.parameters.attachments.sent,
        variables=plan.spec.variables,
    )
