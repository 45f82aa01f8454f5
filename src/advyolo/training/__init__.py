"""Training detectors: by name, from checkpoints, as an attacker's sources, and against attacks and weather.

`job` trains one checkpoint and writes it, from the network that `start` makes. `trainer` is the loop, `recipe` its
settings, `crops` its data, `learner` and `shards` its gradients, and `muon` its optimisers. `sources` has the recipes
of an audit's attackers, and `hardening/` those that make a detector more robust. This package may use datasets,
networks, detectors, attacks, conditions, metrics and results. It knows nothing of the engine, audits or reports.
"""
