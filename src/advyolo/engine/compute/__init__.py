"""Doing the work: batches of images, on this process's threads or on Ray's workers, and how long they take."""
