"""The typed records that commands return and store, and their tables for a terminal.

They hold figures and decide nothing; `judge` does that. They may use `metrics` and `core`, and never import torch.
"""
