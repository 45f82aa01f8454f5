"""Finding a dataset's files: its format, its splits, which label belongs to which image, and what is left over.

Only `recognition` imports the formats. The other modules are tools that the formats share.
"""
