"""Choosing the images to score on, and others to train on."""

import random
from pathlib import Path
from typing import NamedTuple

from advyolo.core.errors import InputError, require, unknown
from advyolo.datasets.discovery.folders import SPLITS, split_named_in
from advyolo.datasets.listing import Entry, Listing

HELD_OUT = "held-out"
_TRAINING_SPLITS = ("train", "trainval")


class Selection(NamedTuple):
    """The images of one split. `drawn_from` names the splits whose remarks apply to them, or "all"."""

    name: str
    entries: list[Entry]
    drawn_from: tuple[str, ...]
    notes: tuple[str, ...] = ()


def for_scoring(path: Path, listing: Listing, split: str | None) -> Selection:
    """Select the split that was asked for, or else the one that models are least likely to have been trained on."""
    present = _present_splits(listing)
    split = SPLITS.get(split.lower(), split.lower()) if split else _default_split(present)
    if split == HELD_OUT:
        return _hold_out(path, listing)[1]
    if split == "all" or (split in SPLITS and not present):  # a dataset without splits serves whole for any
        return Selection("all", listing.entries, ("all",))
    if split in present:
        entries = _members(listing, split)
        return Selection(split, entries, (split,), _leak_warnings(path, split, entries, present))
    if split in listing.subsets and split not in SPLITS:
        entries = [entry for entry in listing.entries if entry.image in listing.subsets[split]]
        drawn_from = (split, split_named_in(split) or "all")
        return Selection(split, entries, drawn_from, _leak_warnings(path, split, entries, present))
    valid = [*sorted(present), *sorted(listing.subsets.keys() - SPLITS.keys()), "all", HELD_OUT]
    raise InputError(f"{path}: {unknown('split', split, valid)}")


def for_training(path: Path, listing: Listing, split: str | None) -> tuple[Selection, Selection]:
    """Select images to train on and images to score on. None is in both, unless `split` is a training split or all."""
    scored = for_scoring(path, listing, split)
    if scored.name == HELD_OUT:
        return _hold_out(path, listing)
    if split and scored.name in ("all", *_TRAINING_SPLITS):
        for name in (scored.name, *_TRAINING_SPLITS):
            if members := _members(listing, name):
                return Selection("train", members, (name,)), scored
    scored_images = {entry.image for entry in scored.entries}
    preferred = ("trainval", "train") if "test" in scored.drawn_from else _TRAINING_SPLITS
    pools = {name: _members(listing, name) for name in preferred}
    pools["all"] = _outside_test(listing)
    for name, pool in pools.items():
        if unscored := [entry for entry in pool if entry.image not in scored_images]:
            return Selection("train", unscored, (name,)), scored
    return _hold_out(path, listing)


def _present_splits(listing: Listing) -> set[str]:
    """Collect the splits that have images, and those that could not be read, which must not be passed over."""
    present = {split for entry in listing.entries for split in entry.splits}
    for remark in listing.remarks:
        if remark.fatal:
            present.update(remark.splits or ())
    return present


def _val_was_trained_on(present: set[str]) -> bool:
    return {"trainval", "test"} <= present


def _default_split(present: set[str]) -> str:
    if "val" in present and not _val_was_trained_on(present):
        return "val"
    return "test" if "test" in present else "all"


def _leak_warnings(path: Path, split: str, entries: list[Entry], present: set[str]) -> tuple[str, ...]:
    """Word the reasons to think that models have been trained on images of a split that is meant for scoring."""
    warnings = []
    if split == "val" and _val_was_trained_on(present):
        warnings.append(f"{path}: has trainval and test, so models have probably been trained on val")
    also_in_train = sum("train" in entry.splits for entry in entries)
    if split not in _TRAINING_SPLITS and 0 < also_in_train < len(entries):
        warnings.append(f"{path}: {also_in_train} of the images of {split} are also in train")
    return tuple(warnings)


def _members(listing: Listing, split: str) -> list[Entry]:
    return [entry for entry in listing.entries if split in entry.splits]


def _outside_test(listing: Listing) -> list[Entry]:
    return [entry for entry in listing.entries if "test" not in entry.splits]


def _hold_out(path: Path, listing: Listing) -> tuple[Selection, Selection]:
    """Divide the training images, or else those outside test, into four fifths and a fixed random fifth."""
    name = next((name for name in _TRAINING_SPLITS if _members(listing, name)), "all")
    pool = _members(listing, name) or _outside_test(listing) or listing.entries
    require(len(pool) > 1, f"{path}: has too few images to train on some and score on others")
    held = set(random.Random(0).sample(range(len(pool)), max(1, len(pool) // 5)))
    to_train_on = [entry for index, entry in enumerate(pool) if index not in held]
    to_score_on = [entry for index, entry in enumerate(pool) if index in held]
    return Selection("train", to_train_on, (name,)), Selection(HELD_OUT, to_score_on, (name,))
