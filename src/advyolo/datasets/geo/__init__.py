"""Geography: GeoJSON features, where images lie on the ground, and placing the first on the second.

It imports rasterio only when a function needs it, since that is slow and most datasets have no map.
"""
