"""Datasets: finding images and labels on disk, reading them as boxes, and writing adversarial copies.

`reading.DatasetReader` is the way in. It asks `discovery/` which of the `formats/` a folder holds, gets a `Listing`
from that format, picks a split, and numbers the classes. `images/` decodes pixels, `geo/` places map coordinates on
images, and `predictions` reads detections that were saved elsewhere.

This package may use `core` and `settings`. It knows no model, does not import torch, and never writes in a user's data.
"""
