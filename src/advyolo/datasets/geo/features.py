"""One GeoJSON file's features, as labels on images."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from advyolo.core.errors import InputError, require
from advyolo.core.parsing import identifier, located, lower_keys, number, read_head, read_json
from advyolo.datasets.choices import Choices
from advyolo.datasets.discovery import folders
from advyolo.datasets.geo.ground import Atlas, Outline, Placed, touches
from advyolo.datasets.images.image_file import ImageFile
from advyolo.datasets.listing import Label, polygon

NAMELESS = "object"
# The properties that may name a class, without separators. Each row is asked only if those above it are absent.
_CLASS_KEYS = (
    ("class", "classname", "label", "labelname", "category", "categoryname", "classification", "objectclass"),
    ("type", "typename", "objecttype", "name"),
    ("classid", "categoryid", "labelid", "typeid"),
)
_IMAGE_KEYS = ("image", "imageid", "imagename", "imagepath", "filename")
_UPRIGHT = 0.5  # pixels by which the sides of an upright box may lean, as rounded coordinates make them


def files(root: Path) -> list[Path]:
    """The GeoJSON file that `root` is, or those below it."""
    found = [root] if root.is_file() else folders.walk(root, {".geojson", ".json"})
    return [path for path in found if _is_geojson(path)]


def _is_geojson(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".geojson" or (suffix == ".json" and bool(re.search(r'"feature(collection|s)"', read_head(path))))


def read_features(path: Path) -> tuple[list[dict[str, Any]], Any]:
    """The features, with their keys and their properties' in lower case, and what the file says of its CRS."""
    content = read_json(path)
    with located(path):
        content = lower_keys(content)
        features = [content] if "geometry" in content else list(map(lower_keys, content["features"]))
        return [item | {"properties": lower_keys(item.get("properties") or {})} for item in features], content.get(
            "crs"
        )


@dataclass(frozen=True)
class Layer:
    """For each feature, its class and its outline, and the image that it names, if all name one."""

    path: Path
    crs: Any
    names: list[str]
    outlines: list[Outline]
    images: list[str]

    @classmethod
    def read(cls, path: Path, choices: Choices, notes: list[str]) -> "Layer":
        every, crs = read_features(path)
        features = [(count, item) for count, item in enumerate(every, 1) if item.get("geometry") or item.get("bbox")]
        if len(features) < len(every):
            notes.append(f"{path}: {len(every) - len(features)} of its features have no geometry, and are skipped")
        properties = [item["properties"] for _, item in features]
        keys = list(dict.fromkeys(key for row in properties for key in row))
        class_key = _class_key(path, keys, properties, choices.class_property)
        if properties and not class_key:
            notes.append(f"{path}: names no classes, so all are {NAMELESS!r}; --class-property reads them from another")
        names = []
        outlines = []
        for count, item in features:
            with located(f"{path}, feature {count}"):
                names.append(_name(item["properties"], class_key) if class_key else NAMELESS)
                outlines.append(
                    _outline(lower_keys(item["geometry"])) if item.get("geometry") else _frame(item["bbox"])
                )
        image_key = next((k for k in keys if _bare(k) in _IMAGE_KEYS and all(k in row for row in properties)), None)
        return cls(path, crs, names, outlines, [identifier(row[image_key]) for row in properties] if image_key else [])

    def part(self, rows: Sequence[int]) -> "Layer":
        return replace(self, names=[self.names[at] for at in rows], outlines=[self.outlines[at] for at in rows])

    def labels(
        self, images: Sequence[ImageFile], atlas: Atlas, choices: Choices, notes: list[str]
    ) -> dict[Path, list[Label]]:
        """By the one reading of the coordinates that puts them on the images; nothing if there is none."""
        fitting = {name: placed for name, placed in self._readings(images, atlas, choices.coordinates) if placed}
        if len(fitting) > 1:
            raise InputError(
                f"{self.path}: its coordinates fit {images[0].path.name} as {' and as '.join(fitting)}; "
                "choose with --coordinates map or pixel, or state the file's crs"
            )
        placed = next(iter(fitting.values()), {})
        if placed and (off := len(self.outlines) - len({at for found in placed.values() for at, _ in found})):
            notes.append(f"{self.path}: {off} of its features lie on no image, and are skipped")
        return {image.path: self._labels(found) for image, found in placed.items()}

    def _readings(self, images: Sequence[ImageFile], atlas: Atlas, kind: str | None) -> Iterator[tuple[str, Placed]]:
        if kind != "pixel" and atlas:
            yield "map coordinates", atlas.place(self.outlines, _crs(self.path, self.crs))
            if not self.crs and not atlas.is_geographic:
                yield "the image's own map coordinates", atlas.place(self.outlines)
        if len(images) == 1 and self.outlines and (kind == "pixel" or (not kind and not (self.crs and atlas))):
            # A GIS shows an image that has no place on the ground below the x axis.
            below = sum(sum(outline[1::2]) < 0 for outline in self.outlines) == len(self.outlines)
            outlines = [[-v if below and at % 2 else v for at, v in enumerate(points)] for points in self.outlines]
            inside = [(at, outline) for at, outline in enumerate(outlines) if touches(outline, images[0])]
            if inside and (kind or median(max(o[0::2]) - min(o[0::2]) for _, o in inside) > 1):  # unlike degrees
                yield "pixels", {images[0]: inside}

    def _labels(self, found: list[tuple[int, Outline]]) -> list[Label]:
        """They are oriented boxes if all have four corners, and some lean."""
        labels = [polygon(self.names[at], outline) for at, outline in found]
        oriented = all(label.corners for label in labels) and any(_leans(outline) for _, outline in found)
        return labels if oriented else [label._replace(corners=None) for label in labels]


def _leans(quad: Outline) -> bool:
    return any(min(abs(quad[at] - quad[at - 2]), abs(quad[at + 1] - quad[at - 1])) > _UPRIGHT for at in (0, 2, 4, 6))


def _bare(key: str) -> str:
    return re.sub(r"[\s_-]", "", key)


def _class_key(path: Path, keys: list[str], properties: list[dict[str, Any]], given: str | None) -> str | None:
    if given:
        key = given.strip().lower()
        require(key in keys or not properties, f"{path}: has no property {given!r}, but {', '.join(keys) or 'none'}")
        return key
    for known in _CLASS_KEYS:
        columns = {key: [row.get(key) for row in properties] for key in keys if _bare(key) in known}
        columns = {key: values for key, values in columns.items() if any(v not in (None, "") for v in values)}
        worded = [
            key for key, values in columns.items() if re.search(r"[^\W\d]", "".join(map(str, filter(None, values))))
        ]
        if rivals := worded or list(columns):
            if other := next((key for key in rivals if columns[key] != columns[rivals[0]]), None):
                raise InputError(
                    f"{path}: both {rivals[0]!r} and {other!r} could be the class; choose with --class-property"
                )
            return rivals[0]
    return None


def _name(properties: dict[str, Any], key: str) -> str:
    value = properties.get(key)
    value = value.get("name") if isinstance(value, dict) else value
    if value is None or isinstance(value, list) or not identifier(value):
        raise ValueError(f"its {key!r} names no class")
    return identifier(value)


def _outline(geometry: dict[str, Any]) -> Outline:
    """The outer ring; of several, the points of all, and then never just four."""
    if (kind := geometry["type"].strip().lower()) not in ("polygon", "multipolygon"):
        raise ValueError(f"is a {geometry['type']}, which outlines no object; only polygons do")
    rings = [part[0] for part in ([geometry["coordinates"]] if kind == "polygon" else geometry["coordinates"])]
    points = [(number(x), number(y)) for ring in rings for x, y, *_ in ring]
    if len(rings) == 1 and len(points) > 1 and points[0] == points[-1]:
        points.pop()
    if len(points) < 3:
        raise ValueError("its polygon has fewer than three corners")
    return [value for point in points for value in point]


def _frame(bbox: list[Any]) -> Outline:
    left, top, right, bottom = map(number, bbox)
    return [left, top, right, top, right, bottom, left, bottom]


def _crs(path: Path, stated: Any) -> Any:
    """Only by its code, since GDAL would open a file or a URL that stood there."""
    from rasterio import Env
    from rasterio.crs import CRS

    with located(f"{path}, crs"), Env():
        about = lower_keys(lower_keys(stated)["properties"]) if isinstance(stated, dict) else {"name": stated}
        name = str(f"EPSG:{about['code']}" if "code" in about else about["name"] or "CRS84").strip().upper()
        if name.endswith("CRS84"):
            return CRS.from_epsg(4326)  # rasterio puts longitude first, as GeoJSON does
        if not (code := re.search(r"(EPSG|ESRI)[:/](?:[\d.]*[:/])?(\d+)$", name)):
            raise ValueError(f"{name[:80]!r} is no EPSG code")
        return CRS.from_authority(*code.groups())
