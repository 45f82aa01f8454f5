"""Running an audit: its plan, its attackers, how many images each measurement gets, its stages and its run folder.

This package decides what to measure and in which order. The engine does the measuring, and the judge says what the
measurements show. It may use every package but `commands`, `cli` and `paper`.
"""
