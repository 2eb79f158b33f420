"""A study's name. Stored studies are found by it, so what it hashes must never change."""

from sweeps.planning.domain import key
from sweeps.planning.parameters import Setting, text_of
from sweeps.planning.plan import Plan
from sweeps.values import digest


def study_name(plan: Plan, base: Setting, sampler: str) -> str:
    """A hash of all that steers the study at the grid point `base`. Its budget is no part of it.

    A key that is added to `search` may count only where a spec uses it.
    """
    search, space = plan.spec.search, plan.space
    assert search and space
    method = {
        "maximize": search.maximize,
        "minimize": search.minimize,
        "sampler": sampler,
        "parallel": search.parallel,
        "prune": search.prune,
    }
    added = {
        "max_steps": search.max_steps,
        "score": search.score == "best",
        "require": [tuple(requirement) for requirement in search.requirements],
        "average": search.average and [text_of(fold) for fold in space.folds],
        "start": [key(start) for start in space.starts] or search.start,
    }
    method |= {name: value for name, value in added.items() if value}
    facts = (plan.program.name, plan.spec.seed, plan.spec.repeats, method, space.identity())
    return digest(f"{facts}{text_of(base)}")
