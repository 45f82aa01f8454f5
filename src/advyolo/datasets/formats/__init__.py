"""One module for each label format, and the parsers of text rows and XML that they share.

A format's `read(root, choices)` returns a `Listing`, or None if `root` is not in that format. It may use `discovery/`
and `geo/`, and decodes no image. `discovery.recognition.FORMATS` lists the formats.
"""
