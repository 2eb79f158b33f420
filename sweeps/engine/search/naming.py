"""A study's name. Stored studies are found by it, so what it hashes must never change."""

from sweeps.planning.parameters import Setting, text_of
from sweeps.planning.plan import Plan
from sweeps.values import digest


def study_name(plan: Plan, base: Setting, sampler: str) -> str:
    """A hash of all that steers the study at the grid point `base`. Its budget is no part of it.

    A key that is added to `search` may count only where a spec uses it.
    """
    search = plan.spec.search
    assert search and plan.space
    method = {
        "maximize": search.maximize,
        "minimize": search.minimize,
        "sampler": sampler,
        "parallel": search.parallel,
        "prune": search.prune,
    }
    facts = (plan.program.name, plan.spec.seed, plan.spec.repeats, method, plan.space.identity())
    return digest(f"{facts}{text_of(base)}")
