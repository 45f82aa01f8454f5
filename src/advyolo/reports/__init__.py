"""Pages, charts and summaries, made from a run's results.

`audit_page`, `study_page`, `bench_page` and `comparison_page` each write one kind of report. `curves` draws an audit's
small charts as SVG, and `figures` a paper's with Matplotlib. Reports read results and run nothing: they touch no
dataset, detector, attack or engine.
"""
