"""Making variants of a dataset's images, running detectors on them, and scoring what they find.

`Setup` opens the data and the models, and `Experiment` is the way in for everything else. `compute/` does the work,
and `store/` remembers it, so that no image is computed twice. The engine may use every package that holds data,
models, attacks or metrics. It knows nothing of audits, verdicts or reports.
"""
