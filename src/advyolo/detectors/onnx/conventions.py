"""The layouts that the makers of detectors export, by name, and the files that show their maker by themselves."""

from dataclasses import replace
from typing import Any

from advyolo.detectors.onnx.entry import SIZE_INPUT
from advyolo.detectors.onnx.layout import Layout

_DETR = Layout("rows", units="fractions", resize="stretch", suppress=False)
_YOLOX = Layout("objectness", resize="corner", colours="bgr", std=(1.0,))
_IMAGENET: dict[str, Any] = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}

# A name stands for each form that such models are exported in. Their outputs tell those apart.
LAYOUTS = {
    "yolov8": (Layout("columns"),),
    "yolov8-obb": (Layout("columns", oriented=True), Layout("detections", oriented=True)),
    "yolov5": (Layout("objectness"),),
    "yolov7": (Layout("objectness"),),
    "yolox": (_YOLOX, replace(_YOLOX, units="cells")),
    "rows": (Layout("rows"),),
    "detections": (Layout("detections", "xyxy"),),
    "rtdetr": (replace(_DETR, output="detections"), _DETR),
}

_D_FINE = Layout("detections", "xyxy", resize="stretch", outputs=("boxes", "scores", "labels"), suppress=False)
_RF_DETR = replace(_DETR, outputs=("dets", "labels"), scores="logits", **_IMAGENET)
_YOLOV7_END_TO_END = Layout("detections", "xyxy", numbered=True)


def recognised_layout(session: Any) -> Layout | None:
    """Tell the exports of D-FINE or RT-DETR, of RF-DETR, and of YOLOv7 with NMS by their inputs and outputs."""
    inputs = {each.name for each in session.get_inputs()}
    shapes = {each.name: each.shape for each in session.get_outputs()}
    if SIZE_INPUT in inputs and shapes.keys() >= set(_D_FINE.outputs):
        return _D_FINE
    # MMDeploy has the same names, but a score in each of its `dets`, and one label for each.
    if inputs == {"input"} and len(shapes.get("labels", ())) == len(shapes.get("dets", ())) == 3:
        return _RF_DETR if shapes["dets"][2] != 5 else None
    first = next(iter(shapes.values()))
    if len(shapes) == 1 and len(first) == 2 and first[1] == 7:
        return _YOLOV7_END_TO_END
    return None


def ultralytics_layouts(metadata: dict[str, Any]) -> tuple[Layout, ...]:
    """List the layouts that an export with Ultralytics' metadata may have, the likeliest first.

    Most releases do not say which head they exported, or whether it selects its detections itself.
    """
    if metadata.get("task") == "obb":
        return LAYOUTS["yolov8-obb"]
    if metadata.get("head") == "RTDETRDecoder":
        return LAYOUTS["rtdetr"]
    anchored = () if "task" in metadata else LAYOUTS["yolov5"]  # YOLOv5's repository writes the same metadata as 8.0.0
    return *LAYOUTS["yolov8"], *anchored, *LAYOUTS["detections"], *LAYOUTS["rtdetr"]
