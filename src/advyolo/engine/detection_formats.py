"""A dataset's labels and detections as COCO's JSON, and its detections as GeoJSON."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from advyolo.core.boxes import ANY_CLASS, OBJECT, Array, Boxes
from advyolo.core.classes import positions
from advyolo.core.progress import log
from advyolo.datasets.dataset import Dataset, Sample
from advyolo.datasets.geo import georeference


class CocoWriter:
    """Writes labels and detections with the same ids."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._image_ids, self._category_ids = _identifiers(dataset)

    def results(self, detections: Sequence[Boxes]) -> list[dict[str, Any]]:
        """Give a COCO results file, from the detections on each image."""
        rows = []
        for image_id, found in zip(self._image_ids, detections, strict=True):
            for row, score in zip(self._rows(found, image_id), found.scores.tolist(), strict=True):
                rows.append(row | {"score": score})
        return rows

    def labels(self) -> dict[str, Any]:
        """Give a COCO annotation file.

        COCO has no difficult objects, so they become crowds. Nor has it regions that cover every class, which are left
        out.
        """
        images = []
        annotations: list[dict[str, Any]] = []
        for image_id, sample in zip(self._image_ids, self._dataset.samples, strict=True):
            width, height = sample.image.size
            images.append({"id": image_id, "file_name": sample.image.path.name, "width": width, "height": height})
            boxes = sample.boxes[sample.boxes.labels != ANY_CLASS]
            for row, area, kind in zip(self._rows(boxes, image_id), boxes.original_areas, boxes.kinds, strict=True):
                number = len(annotations) + 1
                annotations.append({"id": number, **row, "area": float(area), "iscrowd": int(kind != OBJECT)})
        categories = zip(self._category_ids, self._dataset.names, strict=True)
        return {
            "info": {},
            "images": images,
            "categories": [{"id": category_id, "name": name} for category_id, name in categories],
            "annotations": annotations,
        }

    def _rows(self, boxes: Boxes, image_id: Any) -> Iterator[dict[str, Any]]:
        """Yield for each box the fields that labels and results share. An oriented one also has its corners."""
        xywh = np.hstack([boxes.xyxy[:, :2], boxes.sides])
        for index, label in enumerate(boxes.labels.tolist()):
            row = {
                "image_id": image_id,
                "category_id": self._category_ids[label],
                "category_name": self._dataset.names[label],
                "bbox": _rounded(xywh[index]),
            }
            if boxes.corners is not None:
                row["poly"] = _rounded(boxes.corners[index].ravel())
            yield row


def _rounded(coordinates: Array) -> list[float]:
    return coordinates.astype(float).round(3).tolist()


def _identifiers(dataset: Dataset) -> tuple[list[Any], list[Any]]:
    """Give the id of each image and of each class.

    They are those of the dataset's own COCO annotations, where a file covers it. Otherwise they are the images' stems,
    and the classes' numbers from 1.
    """
    own_split_first = sorted(dataset.catalogues, key=lambda catalogue: dataset.split not in catalogue.splits)
    for catalogue in own_split_first:
        ids_by_path = {path.absolute(): image_id for image_id, path in catalogue.images.items()}
        category_ids = list(catalogue.categories)
        class_positions = positions(dataset.names, list(catalogue.categories.values()))
        if (class_positions >= 0).all() and all(sample.image.path in ids_by_path for sample in dataset.samples):
            image_ids = [ids_by_path[sample.image.path] for sample in dataset.samples]
            return _as_numbers(image_ids), _as_numbers([category_ids[position] for position in class_positions])
    return _as_numbers([sample.id for sample in dataset.samples]), list(range(1, len(dataset.names) + 1))


def _as_numbers(ids: list[str]) -> list[Any]:
    """Turn ids into numbers, as most tools expect them, if all are numbers and they stay distinct."""
    are_numbers = all(map(str.isdecimal, ids)) and len(set(map(int, ids))) == len(ids)
    return list(map(int, ids)) if are_numbers else ids


class GeoJsonWriter:
    """Writes the detections on those images that lie on a map, in longitude and latitude, as RFC 7946 has them."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._grids = {}
        unplaced = []
        for sample in dataset.samples:
            grid = georeference.map_grid(sample.image)
            if grid and grid[0]:  # it also states a CRS
                self._grids[sample.id] = grid
            elif georeference.is_georeferenced(sample.image):
                unplaced.append(sample.id)
        if unplaced:
            message = "%d images, such as %s, lack a geotransform or a CRS, so get no GeoJSON"
            log.warning(message, len(unplaced), unplaced[0])

    @property
    def has_images(self) -> bool:
        """Whether any image lies on a map."""
        return bool(self._grids)

    def collection(self, detections: Sequence[Boxes], confidence: float) -> dict[str, Any]:
        """Give a feature collection of the confident ones among the detections on each image."""
        features: list[dict[str, Any]] = []
        for sample, found in zip(self._dataset.samples, detections, strict=True):
            confident = found[found.scores >= confidence]
            if sample.id in self._grids and len(confident):
                features += self._features(confident, sample)
        return {"type": "FeatureCollection", "features": features}

    def _features(self, found: Boxes, sample: Sample) -> Iterator[dict[str, Any]]:
        """Yield each detection as a polygon, whose ring is closed and runs anticlockwise."""
        from rasterio import warp

        crs, to_map = self._grids[sample.id]
        on_map = found.polygons.reshape(-1, 2).astype(float) @ to_map[:2, :2].T + to_map[:2, 2]
        rings = np.transpose(warp.transform(crs, "OGC:CRS84", *on_map.T)).reshape(-1, 4, 2)
        for ring, label, score in zip(rings, found.labels.tolist(), found.scores.tolist(), strict=True):
            is_anticlockwise = np.linalg.det(ring[1:3] - ring[0]) > 0
            order = [0, 1, 2, 3, 0] if is_anticlockwise else [0, 3, 2, 1, 0]
            yield {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring[order].round(9).tolist()]},
                "properties": {"class": self._dataset.names[label], "score": round(score, 4), "image": sample.id},
            }
