"""The layered digital dynamic network (LDDN) of Phan and Hagan 2013, equations 51-52.

structure    an architecture as tables, so that one compilation serves all; imports no Numba
forward      simulation
derivatives  the exact gradient and Jacobian through time
linear       state space, transfer function, poles and stability, equations 1-14
sketching    a quick estimate of J'J, for long records
optimisers   Levenberg-Marquardt and BFGS
batches      measured records as batches: warm-up and segments
remedies     training in stages, with the remedies of section VI
arx          linear models by least squares, to start from
"""
