"""Parsers of detections that a model saved elsewhere, and matching their names to a dataset's images and classes.

`datasets.predictions` is the way in. This package may use the rest of `datasets`, and nothing else uses it.
"""
