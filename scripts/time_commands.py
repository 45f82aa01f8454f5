"""Time the commands on few and on many images, with their peak memory, and `evaluate` against Ultralytics' `val`.

    python scripts/time_commands.py DATA MODEL [--images N ...] [--imgsz PX] [--only NAME ...]

DATA's images are repeated to each count. MODEL is a stock checkpoint for its classes.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from advyolo.datasets.reading import DatasetReader
from advyolo.datasets.writing import write_description, write_labels

_VAL = """
import sys, advyolo.networks.upstream, ultralytics.data.utils
ultralytics.data.utils.check_font = lambda *_: None
model, data, project, imgsz = sys.argv[1:]
ultralytics.YOLO(model).val(data=f"{data}/data.yaml", project=project, imgsz=int(imgsz), plots=False, verbose=False)
"""


def commands(data: Path, model: str, work: Path, imgsz: int) -> dict[str, list[object]]:
    """Give Python's arguments for each command to time.

    `train` learns for under a second, and `audit` has only the controls, so that both show their fixed costs.
    """
    given = ["--data", data, "--imgsz", imgsz]
    controls = ["--attack", "noise", "--eps", 4, "--no-white-box", "--no-conditions"]
    ours: dict[str, list[object]] = {
        "--help": [],
        "evaluate": [*given, "--target", model],
        "attack": [*given, "--source", model, "--steps", 1, "--out", work / "attacked"],
        "train": [*given, "--model", model, "--minutes", 0.01, "--out", work / "trained.pt"],
        "audit": [*given, "--target", model, *controls, "--out", work / "run"],
        "report": [work / "run"],
    }
    theirs = {"val": ["-c", _VAL, model, data, work / "val", imgsz]}
    return {name: ["-m", "advyolo", name, *arguments] for name, arguments in ours.items()} | theirs


def measure(title: str, arguments: list[object]) -> float:
    """Run Python with these arguments, print its time and its peak memory, and return the seconds."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    outcome = "  FAILED" if status else ""
    print(f"{title:24}{seconds:8.2f} s{usage.ru_maxrss / 1024:8.0f} MB{outcome}", flush=True)
    return seconds


def repeated(data: str, count: int, folder: Path) -> Path:
    """Write a YOLO dataset of `count` images into `folder`, repeating those of `data` as needed."""
    dataset = DatasetReader(data).open("all", count)
    (folder / "images").mkdir(parents=True)
    for index in range(count):
        sample = dataset.samples[index % len(dataset)]
        shutil.copyfile(sample.image.path, folder / "images" / f"{index}{sample.image.path.suffix}")
        write_labels(folder / "labels" / f"{index}.txt", sample.boxes, sample.image.size, dataset.names)
    write_description(folder, dataset.names)
    return folder


def main() -> None:
    """Time each command at each number of images."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data")
    parser.add_argument("model")
    parser.add_argument("--images", type=int, nargs="+", default=[10, 1000])
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--only", nargs="+")
    given = parser.parse_args()
    for count in given.images:
        with tempfile.TemporaryDirectory() as scratch:
            data = repeated(given.data, count, Path(scratch, "data"))
            seconds = {}
            for name, arguments in commands(data, given.model, Path(scratch), given.imgsz).items():
                if not given.only or name in given.only:
                    seconds[name] = measure(f"{name}, {count}", arguments)
        if {"val", "evaluate"} <= seconds.keys():
            print(f"evaluate is {seconds['val'] / seconds['evaluate']:.2f} times as fast as val")


if __name__ == "__main__":
    main()
