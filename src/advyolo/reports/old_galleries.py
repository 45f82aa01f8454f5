"""Reading gallery.json, including the forms that releases 0.1.0 and 0.2.0 wrote."""

from typing import Any

Entries = dict[str, list[dict[str, Any]]]  # for each target, its entries: a cause and its pictures


def entries_of(gallery: dict[str, Any]) -> Entries:
    """Give a gallery's entries in today's form, which `engine.gallery` describes."""
    if "targets" in gallery:
        return {target: [_of_second_release(old)] for target, old in gallery["targets"].items()}
    if gallery.get("items"):
        return {target: [_of_first_release(gallery, target)] for target in gallery["items"][0]["found"]}
    return gallery.get("entries", {})


def _of_second_release(old: dict[str, Any]) -> dict[str, Any]:
    """Convert what 0.2.0 kept for one target: its worst attack, with captions such as `clean: 3 found`."""
    items = []
    for item in old["items"]:
        panels = []
        for panel in item["panels"]:
            title, _, caption = panel["caption"].partition(": ")
            boxes = [box | {"outcome": box["fate"]} for box in panel["boxes"]]
            panels.append(_panel(title, caption, item["type"], panel["image"], boxes))
        items.append(item | {"panels": panels})
    return _entry(old, items)


def _of_first_release(old: dict[str, Any], target: str) -> dict[str, Any]:
    """Convert one target's share of what 0.1.0 kept: JPEG previews for all targets, whose boxes have no outcomes."""
    items = []
    for item in old["items"]:
        labels = [box | {"outcome": "label"} for box in item["truth"]]
        panels = []
        for state, count in zip(("clean", "attacked"), item["found"][target], strict=True):
            detections = [box | {"outcome": "detection"} for box in item[state]["detections"][target]]
            panels.append(_panel(state, f"{count} found", "jpeg", item[state]["image"], labels + detections))
        panels.append(_panel("the change, magnified", "", "jpeg", item["perturbation"], []))
        items.append({"id": item["id"], "size": item["size"], "is_part": False, "panels": panels})
    return _entry(old, items)


def _entry(old: dict[str, Any], items: list[dict[str, Any]]) -> dict[str, Any]:
    return {"kind": "attacker", "name": f"{old['attack']} at ε = {old['eps']}", "images": None, "items": items}


def _panel(title: str, caption: str, kind: str, image: str, boxes: list[dict[str, Any]]) -> dict[str, Any]:
    return {"title": title, "caption": caption, "type": kind, "image": image, "boxes": boxes}
