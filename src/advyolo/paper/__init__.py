"""The experiments of the AdvYOLO paper: `study` runs a grid of models and attacks, and `bench` times the attacks.

Both may use the engine and everything below it. They know nothing of each other, of audits or of reports.
"""
