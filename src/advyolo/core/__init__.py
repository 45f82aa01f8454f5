"""What every other package builds on: boxes and pixels, class names, errors, files, parsing, progress and tables.

It imports no other package of advyolo. This file imports nothing, since `settings` needs `errors` and `paths` to load
instantly.
"""
