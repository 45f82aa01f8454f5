"""GeoJSON files: finding them, and parsing their features, outlines and coordinate system."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from advyolo.core.parsing import located, lower_keys, number, read_head, read_json
from advyolo.datasets.discovery import folders

Outline = list[float]  # x, y, x, y...
Feature = dict[str, Any]


class Collection(NamedTuple):
    """A file's features, with their keys and their properties' keys in lower case, and its `crs` as it is written."""

    features: list[Feature]
    crs: Any


def find_files(root: Path) -> list[Path]:
    """List the GeoJSON file that `root` is, or those below it."""
    files = [root] if root.is_file() else folders.walk(root, {".geojson", ".json"})
    return [path for path in files if _is_geojson(path)]


def _is_geojson(path: Path) -> bool:
    if path.suffix.lower() == ".json":
        return bool(re.search(r'"feature(collection|s)"', read_head(path)))
    return path.suffix.lower() == ".geojson"


def read_collection(path: Path) -> Collection:
    """Read a collection of features, or a single feature."""
    with located(path):
        content = lower_keys(read_json(path))
        features = [content] if "geometry" in content else list(map(lower_keys, content["features"]))
        for feature in features:
            feature["properties"] = lower_keys(feature.get("properties") or {})
    return Collection(features, content.get("crs"))


def outline_of(feature: Feature) -> Outline:
    """Return the outer points of a feature's polygons, or else the corners of its `bbox`. An empty feature has none.

    Only a single polygon can give exactly four points, which is what makes an oriented box.
    """
    if feature.get("geometry"):
        rings = _outer_rings(feature["geometry"])
        points = [(number(x), number(y)) for ring in rings for x, y, *_ in ring]
        if len(rings) == 1 and len(points) > 1 and points[0] == points[-1]:  # a ring ends on its first point
            points.pop()
        if 0 < len(points) < 3:
            raise ValueError("its polygon has fewer than three corners")
        return [value for point in points for value in point]
    if feature.get("bbox"):
        left, top, right, bottom = map(number, feature["bbox"])
        return [left, top, right, top, right, bottom, left, bottom]
    return []


def _outer_rings(geometry: dict[str, Any]) -> list[list[Any]]:
    """Collect the outer ring of each polygon in a geometry.

    Points and lines beside a polygon are passed over, since clipping leaves such slivers. Alone, they are refused.
    """
    polygons = []
    other_types = []
    pending = [geometry]
    while pending:
        member = lower_keys(pending.pop())
        member_type = member["type"].strip().lower()
        if member_type == "geometrycollection":
            pending += filter(None, member["geometries"])
        elif member_type == "polygon":
            polygons.append(member["coordinates"])
        elif member_type == "multipolygon":
            polygons += member["coordinates"] or []
        elif member["coordinates"]:
            other_types.append(member["type"])
    rings = [polygon[0] for polygon in polygons if polygon and polygon[0]]
    if other_types and not rings:
        raise ValueError(f"is a {other_types[0]}, which outlines no object; only polygons do")
    return rings


def parse_crs(path: Path, stated: Any) -> Any:
    """Turn a file's `crs` into rasterio's. Only a code is accepted, since GDAL would open a file or URL given there."""
    from rasterio import Env
    from rasterio.crs import CRS

    with located(f"{path}, crs"), Env():
        if isinstance(stated, dict):
            properties = lower_keys(lower_keys(stated)["properties"])
            stated = f"EPSG:{properties['code']}" if "code" in properties else properties["name"]
        name = str(stated or "CRS84").strip().upper()
        if name.endswith("CRS84"):
            return CRS.from_epsg(4326)  # rasterio puts longitude first, as GeoJSON does
        code = re.search(r"(EPSG|ESRI)[:/](?:[\d.]*[:/])?(\d+)$", name)
        if not code:
            raise ValueError(f"{name[:80]!r} is no EPSG code")
        return CRS.from_authority(*code.groups())
