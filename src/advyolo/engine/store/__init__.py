"""Remembering finished work in a run's folder: the journal, the attacked images, and the keys of both."""
