"""Where the built-in experiments and views are, as "module:function".

Only strings, so that the engine and the views can name an experiment without importing it.
Stored specs hold the keys, so a key never changes.
"""

EXPERIMENTS = {
    "latching": "sweeps.experiments.latching.experiment:latching",
    "adding": "sweeps.experiments.adding.experiment:adding",
    "temporal_order": "sweeps.experiments.temporal_order.experiment:temporal_order",
    "long_lag": "sweeps.experiments.long_lag.experiment:long_lag",
    "classify": "sweeps.experiments.classify.experiment:classify",
    "surface": "sweeps.experiments.surface.experiment:surface",
    "identify": "sweeps.experiments.identify.experiment:identify",
}

# Earlier revisions that can still be computed. A folder that holds one goes on with it.
EARLIER = {
    ("classify", "1"): "sweeps.experiments.classify.first_revision:classify",
    ("identify", "1"): "sweeps.experiments.identify.experiment:first_revision",
}

# By experiment: (folder, data, trial, **options) -> the DataFrame that `sweeps.predict` returns.
PREDICTORS = {
    "latching": "sweeps.experiments.classifier:predict",
    "adding": "sweeps.experiments.classifier:predict",
    "temporal_order": "sweeps.experiments.classifier:predict",
    "long_lag": "sweeps.experiments.classifier:predict",
    "classify": "sweeps.experiments.classifier:predict",
    "identify": "sweeps.experiments.identify.predicting:predict",
}

# By experiment: (StoredTrial) -> the Landscape that `surface` maps with `around`.
LANDSCAPES = {
    "latching": "sweeps.experiments.latching.experiment:Latching.landscape",
    "adding": "sweeps.experiments.adding.experiment:Adding.landscape",
    "temporal_order": "sweeps.experiments.temporal_order.experiment:TemporalOrder.landscape",
    "long_lag": "sweeps.experiments.long_lag.experiment:LongLag.landscape",
    "classify": "sweeps.experiments.classify.experiment:landscape",
    "identify": "sweeps.experiments.identify.experiment:landscape",
}

VIEWS = {
    "summary": "sweeps.views.summary:view",
    "search": "sweeps.views.search:view",
    "plots": "sweeps.views.plots.choosing:view",
    "table1": "sweeps.experiments.latching.views.table1:view",
    "ablation": "sweeps.experiments.latching.views.ablation:view",
    "rate_grid": "sweeps.experiments.latching.views.rate_grid:view",
    "reach": "sweeps.experiments.latching.views.reach:view",
    "scaling": "sweeps.experiments.latching.views.scaling:view",
    "tune": "sweeps.experiments.latching.views.tune:view",
    "cells": "sweeps.experiments.long_lag.view:view",
    "classify": "sweeps.experiments.classify.view:view",
    "identify": "sweeps.experiments.identify.views.fit:view",
    "remedies": "sweeps.experiments.identify.views.remedies:view",
    "surface": "sweeps.experiments.surface.views.surface:view",
    "valleys": "sweeps.experiments.surface.views.valleys:view",
    "valley_claims": "sweeps.experiments.surface.views.valley_claims:view",
}
