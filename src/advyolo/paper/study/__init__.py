"""Studies: grids of models, attacks and settings, which a YAML spec describes.

`spec` reads a spec with the help of `sections`, and `overrides` applies the command line to it. `grid` runs it on one
dataset, and `dry_run` lists the work without doing it. `specs/` holds the specs that ship with advyolo. This package
may use the engine and everything below it. It returns records, and writes no report.
"""
