"""Users' models behind one interface: a `Detector` predicts, and its `Source` gives gradients.

`base` has that interface, `handles` opens what a user names, and `loading` picks the reader for a file. Each framework
has a folder, and `systems` attacks a user's own pipeline through the network inside it. This package may use `networks`
and `datasets`, and knows nothing of attacks, scores or run folders.
"""
