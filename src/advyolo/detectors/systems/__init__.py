"""Attacking a system, such as sliced inference, through the network inside it.

`slices` says how a part of an image reaches the network. `watching` reads a system's slices off the network's inputs,
and `guessing` infers them from its detections where those inputs cannot be seen. `source` runs the network on every
slice, and `wrapped` joins that to the system's own detections. They know a system and its network only as `Detector`s.
"""
