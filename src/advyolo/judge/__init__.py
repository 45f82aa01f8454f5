"""The judge: all that follows from an audit's measurements, as plain functions.

It finds each worst case, checks the audit itself, decides what was shown, and gives the verdicts, the advice and the
gate. It reads results and settings alone: it opens no image, runs no model, and never imports torch.
"""
