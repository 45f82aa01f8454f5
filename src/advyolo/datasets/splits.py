"""Choosing the images to score on, and others to train on."""

import random
from pathlib import Path
from typing import NamedTuple

from advyolo.core.errors import InputError, require, unknown
from advyolo.datasets.discovery.folders import SPLITS
from advyolo.datasets.listing import Entry, Listing

HELD_OUT = "held-out"


class Selection(NamedTuple):
    """`drawn_from` is the split whose remarks apply to these entries."""

    name: str
    entries: list[Entry]
    drawn_from: str
    notes: tuple[str, ...] = ()


def for_scoring(path: Path, listing: Listing, split: str | None) -> Selection:
    """A dataset without splits serves whole for any of the usual ones."""
    refused = {name for remark in listing.remarks if remark.fatal for name in remark.splits or ()}
    present = {name for entry in listing.entries for name in entry.splits} | refused
    taught_on_val = {"trainval", "test"} <= present
    usual = "test" if taught_on_val else next((name for name in ("val", "test") if name in present), "all")
    split = SPLITS.get(split.lower(), split.lower()) if split else usual
    if split == HELD_OUT:
        return _held_out(path, listing)[1]
    if split == "all" or (not present and split in SPLITS):
        return Selection("all", listing.entries, "all")
    if split not in present:
        raise InputError(f"{path}: {unknown('split', split, [*sorted(present), 'all', HELD_OUT])}")
    entries = _members(listing, split)
    notes = []
    if split == "val" and taught_on_val:
        notes.append(f"{path}: has trainval and test, so models have probably been trained on val")
    if split in ("val", "test") and 0 < (seen := sum("train" in entry.splits for entry in entries)) < len(entries):
        notes.append(f"{path}: {seen} of the images of {split} are also in train")
    return Selection(split, entries, split, tuple(notes))


def for_training(path: Path, listing: Listing, split: str | None) -> tuple[Selection, Selection]:
    """No image is in both, unless a training split or `all` is asked for by name."""
    scored = for_scoring(path, listing, split)
    pools = {name: _members(listing, name) for name in ("train", "trainval")}
    if split and scored.name in ("all", *pools) and any(pools.values()):
        name = next(name for name in (scored.name, *pools) if pools.get(name))
        return Selection("train", pools[name], name), scored
    pools["all"] = [entry for entry in listing.entries if "test" not in entry.splits]
    kept = {entry.image for entry in scored.entries}
    order = ("trainval", "train", "all") if scored.name == "test" else ("train", "trainval", "all")
    for name in order if scored.name != HELD_OUT else ():
        if train_set := [entry for entry in pools[name] if entry.image not in kept]:
            return Selection("train", train_set, name), scored
    return _held_out(path, listing)


def _members(listing: Listing, split: str) -> list[Entry]:
    return [entry for entry in listing.entries if split in entry.splits]


def _held_out(path: Path, listing: Listing) -> tuple[Selection, Selection]:
    """Four fifths of the training images, or else of those not for testing, and the other fifth."""
    name = next((name for name in ("train", "trainval") if _members(listing, name)), "all")
    pool = _members(listing, name) or [e for e in listing.entries if "test" not in e.splits] or listing.entries
    require(len(pool) > 1, f"{path}: has too few images to train on some and score on others")
    held = set(random.Random(0).sample(range(len(pool)), max(1, len(pool) // 5)))
    train_set = [entry for at, entry in enumerate(pool) if at not in held]
    return Selection("train", train_set, name), Selection(HELD_OUT, [pool[at] for at in sorted(held)], name)
