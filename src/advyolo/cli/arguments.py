"""The commands and their options. An option that is left out is not passed, so defaults live in the functions."""

import argparse
from typing import Any

import advyolo
from advyolo.cli.data_flags import READING, many, option


def _levels(text: str) -> float:
    return float(text.strip().removesuffix("/255"))


def _numbers(text: str) -> list[float]:
    return [_levels(part) for part in text.split(",")]


class _Once(argparse.Action):
    """A second value would silently replace the first."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, flag: str | None = None) -> None:
        if hasattr(namespace, self.dest):
            parser.error(f"{flag} may be given only once here")
        setattr(namespace, self.dest, values)


_SWITCH = argparse.BooleanOptionalAction
_DATA = {"--data": option("a dataset's folder or file; `nwpu` downloads NWPU VHR-10", "D", required=True)}
_SIZE = {"--imgsz": option("the input's long side in pixels (default: each model's own)", "PX", int)}
_TILE = {"--tile": {"action": _SWITCH, "help": "work on large scenes in tiles (default: if shrinking loses objects)"}}
_SEED = {"--seed": option("for every random draw (default: 0)", "N", int)}
_DEVICE = {"--device": option("cpu, cuda or cuda:N (default: CUDA if there is one)", "NAME")}
_BATCH = {"--batch": option("images in a batch (default: what suits the device)", "N", int)}
_COMPUTE = {
    **_DEVICE,
    **_BATCH,
    "--precision": option("bfloat16 or float32, for sources (default: the faster on this device)", "NAME"),
    "--workers": option("share the work among N local Ray workers", "N", int),
    "--ray": option("join the Ray cluster at this address", "ADDRESS"),
}
_USUAL = {**READING, **_SIZE, **_TILE, **_COMPUTE}
_TARGETS = {"--target": many("a detector to score", "W", required=True)}
_SOURCES = {"--source": many("a model whose gradients make the attack", "W")}
_BASE = {
    "--base": many(
        "public weights to start an attacker from: a file, a timm folder, or yolov8n.pt or hf:timm/NAME to download",
        "W",
    )
}
_FOLDER = {"--out": option("a new folder, or that of a run to resume or add to", "DIR", required=True)}
_STEPS = {"--steps": option("iterations (default: the attack's own)", "N", int)}
_REGION = {"--region": option("change only the objects, or only the background (default: every pixel)", "WHERE")}
_CONDITIONS = {"--conditions": {"action": _SWITCH, "help": "also score under weather and sensors (default: yes)"}}
_SCORING = {
    "--detections": option("write the detections in this folder, as COCO results and GeoJSON", "DIR"),
    "--defence": many("also score each target behind jpeg, median, bit-depth or resize, as in jpeg:50", "NAME"),
    "--confidence": option("the operating confidence, for counting objects (default: 0.25)", "X", float),
}
_BUDGETS = option("grey levels of 255; may repeat or be a list", "E", _numbers, action="extend")


def _training(minutes: int) -> dict[str, Any]:
    return {
        "--out": option("the checkpoint to write", "FILE", required=True),
        "--minutes": option(f"train this long (default: {minutes})", "M", float),
        "--epochs": option("train on this many times the dataset's pixels", "N", float),
        **READING,
        **_TILE,
        **_SEED,
        **_DEVICE,
        **_BATCH,
    }


# Each command's purpose, an example, and its options.
COMMANDS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "demo": (
        "audit small detectors on generated scenes, offline",
        "--out advyolo-demo",
        {"--out": option("the run folder (default: advyolo-demo)", "DIR"), **_SEED, **_DEVICE},
    ),
    "audit": (
        "face detectors with ever stronger attackers, and give a verdict",
        "--data nwpu --target best.pt --out run",
        {
            **_DATA,
            **_TARGETS,
            **_SOURCES,
            **_FOLDER,
            **_BASE,
            "--knows": option("data, base or weights: the attacker that the verdict faces (default: weights)", "WHAT"),
            "--full": {"action": "store_true", "help": "every budget, the paper's method, and full step counts"},
            "--attack": many("a transfer attack (default: auto, and with --full dba-ti-mi-fgsm too)", "NAME"),
            "--eps": {**_BUDGETS, "help": f"{_BUDGETS['help']} (default: 2,4; with --full 1,2,4,8,20)"},
            **_STEPS,
            **_REGION,
            "--images-from": many("also score the images in this folder, which another tool attacked", "DIR"),
            **_SCORING,
            "--condition": many(
                "haze, cloud, blur, resolution, low-light or jpeg, as in haze:2 (default: all, at levels 1 to 3)",
                "NAME",
            ),
            **_CONDITIONS,
            "--white-box": {"action": _SWITCH, "help": "also attack each target by its own gradients (default: yes)"},
            "--max-asr": option("exit 1 if a target's worst ASR is over this fraction", "X", float),
            "--min-map": option("exit 1 if a target's worst mAP is under this", "X", float),
            "--max-condition-asr": option(
                "exit 1 if a condition takes more than this fraction of a target's mAP", "X", float
            ),
            "--keep-images": {"action": "store_true", "help": "write each attack's images as a dataset"},
            "--source-minutes": option("end a source's training this soon (default: by epochs alone)", "M", float),
            **_SEED,
            **_USUAL,
        },
    ),
    "attack": (
        "write an adversarial dataset",
        "--data nwpu --source source.pt --eps 8 --out attacked",
        {
            **_DATA,
            **_SOURCES,
            **_FOLDER,
            "--attack": option("a preset (default: auto)", "NAME"),
            "--eps": option("grey levels of 255 (default: the attack's own)", "E", _levels),
            **_STEPS,
            "--mu": option("the momentum's decay (default: the attack's own)", "X", float),
            **_REGION,
            "--aim-class": many("with rcen-mi-fgsm, hide only this class", "NAME"),
            "--aim-object": many("with rcen-mi-fgsm, hide only each image's label of this index, from 0", "N", int),
            **_SEED,
            **_USUAL,
        },
    ),
    "evaluate": (
        "score detectors, or a COCO results file, on any dataset",
        "--data attacked --target best.pt",
        {**_DATA, **_TARGETS, **_SCORING, **_USUAL},
    ),
    "train": (
        "train AdvYOLO or a stock YOLO model",
        "--data nwpu --model advyolo-cf-n --minutes 30 --out source.pt",
        {
            **_DATA,
            "--model": option(
                "advyolo-{wf,cf,hf}-{n,s,m}, a name such as yolo11n, or a checkpoint", "NAME", required=True
            ),
            "--weights": many("start from this checkpoint; AdvYOLO takes one each of v5u, v8 and 11", "W"),
            "--imgsz": option("the input's long side in pixels (default: 640)", "PX", int),
            **_training(10),
        },
    ),
    "harden": (
        "fine-tune a detector against attacks, and audit it before and after",
        "--data nwpu --model best.pt --out hardened.pt",
        {
            **_DATA,
            "--model": option("the checkpoint to harden; it is not changed", "W", required=True),
            "--eps": option("grey levels of 255 (default: 4)", "E", _levels),
            **_SOURCES,
            **_BASE,
            **_CONDITIONS,
            **_training(20),
        },
    ),
    "study": (
        "run a grid of models, attacks and settings",
        "paper-small --out study",
        {
            "spec": {"metavar": "SPEC", "help": "a YAML file, or `paper` or `paper-small`"},
            **_FOLDER,
            "--data": many("where one of the spec's datasets lies, as NAME=PATH, or PATH if it has one", "D"),
            "--limit": READING["--limit"],
            "--dry-run": {"action": "store_true", "help": "list the cells with a time estimate, and run none"},
            **_COMPUTE,
        },
    ),
    "report": (
        "write a run's report again, or compare two audits",
        "run-before run-after",
        {
            "run": {"metavar": "DIR", "help": "the folder of an audit or a study"},
            "other": {"metavar": "OTHER", "nargs": "?", "help": "a second audit to compare with"},
            "--out": option("a new HTML file for the comparison", "FILE"),
            "--max-drop": option("exit 1 if any mAP really fell by more than this", "X", float),
        },
    ),
    "bench": (
        "measure the attacks' strength against time, and the speed of a step",
        "--data nwpu --source source.pt --target a.pt --target b.pt --limit 16 --out bench",
        {
            **_DATA,
            "--source": option("the model whose gradients make the attacks", "W", required=True),
            "--target": many("a black-box detector; without any, only steps are timed", "W"),
            "--out": option("a new folder for the results and the chart (default: advyolo-bench)", "DIR"),
            "--eps": {**_BUDGETS, "help": f"{_BUDGETS['help']} (default: 4,8,20)"},
            "--loops": {"action": _SWITCH, "help": "time a step against plain loops (default: yes)"},
            "--osfd": {"action": _SWITCH, "help": "include osfd, the slowest, at the lowest ε (default: yes)"},
            **_SEED,
            **READING,
            **_SIZE,
            **_DEVICE,
            **_BATCH,
        },
    ),
    "info": (
        "give a model's size, parameters and GFLOPs",
        "advyolo-cf-s --classes 10",
        {
            "model": {"metavar": "MODEL", "help": "a name or a file"},
            "--classes": option("for a model given by name (default: 10)", "N", int),
            **_SIZE,
        },
    ),
    "data": (
        "say what is read from a dataset, and what is skipped",
        "my-dataset --draw preview",
        {
            "data": {"metavar": "D", "help": _DATA["--data"]["help"]},
            "--draw": option("a new folder for a few images with their labels drawn", "DIR"),
            **READING,
            "--split": option("train, val, test, held-out or all (default: all)", "NAME"),
        },
    ),
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="advyolo", description=advyolo.__doc__, epilog="Start with: advyolo demo")
    top.add_argument("--version", action="version", version=f"advyolo {advyolo.__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (purpose, example, options) in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose[0].upper()}{purpose[1:]}.",
            epilog=f"example:\n  advyolo {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        for flag, settings in options.items():
            command.add_argument(flag, **({"action": _Once} | settings if flag.startswith("-") else settings))
        command.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
        if name == "attack":
            command.set_defaults(source=None)
    return top
