"""Attacks: small changes to images, found from a source's gradients, that make a detector fail.

A *source* is the network whose gradients an attack follows; the field also calls it a surrogate.

| module | holds |
| --- | --- |
| `parts` | `Attack`, which is plain data, and what its parts are given |
| `loop`, `budget`, `gradients`, `rounds`, `tiled` | the one loop that runs every attack, and alone enforces ε |
| `objectives`, `dense`, `disrupt`, `hide` | what attacks raise |
| `views`, `filters`, `steps` | the other parts |
| `auto`, `presets` | the named attacks |
| `soundness`, `responses` | checks that an attack works on the detector that is scored |
| `judging`, `pairs`, `warps` | tensor helpers of the above |

This package works on tensors, boxes and the `Source` and `Detector` interfaces. It reads no file, and knows no
framework and no dataset.
"""
