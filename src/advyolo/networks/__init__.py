"""The YOLO networks: building them, their training loss, and reading and writing their checkpoints.

Ultralytics is imported only by `upstream`. Nothing here knows of attacks, datasets or results.
"""
