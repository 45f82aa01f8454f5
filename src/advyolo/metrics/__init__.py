"""Figures from detections and labels: matching, mAP, recall, false alarms, image quality, and their intervals.

Everything here is arithmetic on arrays. It reads no file, runs no model and imports no torch.
"""
