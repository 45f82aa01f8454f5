"""Image files as 8-bit RGB pixels: ordinary ones through Pillow, and deep or many-band rasters through rasterio.

It knows nothing of labels.
"""
