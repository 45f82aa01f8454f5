"""Ultralytics' models, AdvYOLO and the anchor-based YOLOv5, as detectors and sources.

`loading` opens them. A network becomes a `detector` around a `source`, whose `passes` compute what is asked. An
OpenVINO or TorchScript export becomes a target in `exports`. Ultralytics is reached only through `networks.upstream`.
"""
