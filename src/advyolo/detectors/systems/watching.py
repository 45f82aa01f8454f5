"""Finding a system's slices by watching what its network is given.

The system is shown a test card: a grey image whose every pixel is the sum of one random signal along x and another
along y. However it cuts, resizes, pads, mirrors or normalises the card, the column means of a network's input are still
a piece of the first signal, and the row means a piece of the second. Finding those pieces gives the slice to the pixel.
"""

import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from advyolo.core.boxes import Array, Size
from advyolo.detectors.base import Detector
from advyolo.detectors.systems.slices import Slice, Span

_GRAINS = (1.5, 8, 40)  # pixels; the fine grain places a slice exactly, and the coarse ones survive shrinking
_MIN_SIDE = 16  # pixels
_MAX_ZOOM = 8  # how far a slice may be enlarged or shrunk; the whole image may be shrunk further
_MIN_CORRELATION = 0.95
_MAX_RESIDUAL = 0.1  # the share of an input's variance that its two signals may leave unexplained
_watching = threading.Lock()  # PyTorch's hook sees every thread, so only one test card may be about at a time


class _Piece(NamedTuple):
    """A piece of a signal, and how well it matches what the network was given."""

    correlation: float
    start: int
    length: int


class _Profile(NamedTuple):
    """An input's means along one axis, without its padding, which begin `margin` pixels into `padded`."""

    means: Array
    margin: int
    padded: int


@dataclass
class Watcher:
    """Finds the slices of a system whose network is a PyTorch module in this process."""

    system: Detector
    _known_lengths: list[int] = field(default_factory=list)  # of earlier slices, which are tried first

    def slices(self, size: Size) -> list[Slice]:
        """Return the slices that the system cuts from an image of this size; none if no network was seen."""
        signals = _signal(size[0], seed=0), _signal(size[1], seed=1)
        plane = signals[0].astype(np.uint8) + signals[1].astype(np.uint8)[:, None]
        slices = set()
        for across, down in self._inputs_for(cv2.cvtColor(plane, cv2.COLOR_GRAY2RGB)):
            columns = self._span(signals[0], across)
            rows = self._span(signals[1], down) if columns else None
            if columns and rows:
                slices.add(Slice(columns, rows))
        return sorted(slices)

    def _inputs_for(self, card: Array) -> list[tuple[_Profile, _Profile]]:
        """Run the system on the card, and return the profiles of the images that reached a module."""
        of_convolutions: list[tuple[_Profile, _Profile]] = []
        of_others: list[tuple[_Profile, _Profile]] = []

        def record(module: nn.Module, arguments: tuple[Any, ...]) -> None:
            if arguments and _is_batch_of_images(arguments[0]):
                planes = arguments[0].detach().float().mean(1).cpu().numpy()
                seen = of_convolutions if isinstance(module, nn.Conv2d) else of_others
                seen.extend(filter(None, map(_profiles, planes)))

        with _watching, register_module_forward_pre_hook(record):
            self.system.predict([card])
        # An outer module may still resize or cut its input. But one that runs an export has no convolution to watch.
        return of_convolutions or of_others

    def _span(self, signal: Array, profile: _Profile) -> Span | None:
        """Find which piece of the signal a profile shows, either way round."""
        directions = {False: profile.means, True: profile.means[::-1].copy()}
        for search in (self._piece_of_known_length, self._piece_of_any_length):
            for flipped, means in directions.items():
                piece = search(signal, means)
                if piece and piece.correlation >= _MIN_CORRELATION:
                    if piece.length not in self._known_lengths:
                        self._known_lengths.insert(0, piece.length)
                    end = piece.start + piece.length
                    return Span(piece.start, end, len(means), profile.margin, profile.padded, flipped)
        return None

    def _piece_of_known_length(self, signal: Array, means: Array) -> _Piece | None:
        """Try the whole signal and the lengths of earlier slices, which is quick."""
        for length in (len(signal), *self._known_lengths):
            if length > len(signal):
                continue
            piece = _best_piece(signal, means, length)
            if piece.correlation < _MIN_CORRELATION:
                continue
            neighbours = range(length - 1, min(length + 1, len(signal)) + 1)
            if piece == max(_best_piece(signal, means, other) for other in neighbours):
                return piece
        return None

    @staticmethod
    def _piece_of_any_length(signal: Array, means: Array) -> _Piece | None:
        """Try every length that a slice may have."""
        shortest = max(_MIN_SIDE, len(means) // _MAX_ZOOM)
        longest = min(len(signal), len(means) * _MAX_ZOOM)
        return max((_best_piece(signal, means, length) for length in range(shortest, longest + 1)), default=None)


def _signal(length: int, seed: int) -> Array:
    """Draw whole grey levels from 0 to 127 that vary at several grains, so that no two pieces are alike."""
    rng = np.random.default_rng(seed)
    total = np.zeros(length)
    for grain in _GRAINS:
        noise = cv2.GaussianBlur(rng.standard_normal((1, length)), (0, 1), grain)[0]
        total += noise * np.sqrt(grain)  # blurring weakened it by as much
    return np.interp(total, (total.min(), total.max()), (0, 127)).round().astype(np.float32)


def _is_batch_of_images(value: object) -> bool:
    return (
        isinstance(value, Tensor) and value.ndim == 4 and value.shape[1] in (1, 3) and min(value.shape[2:]) >= _MIN_SIDE
    )


def _profiles(plane: Array) -> tuple[_Profile, _Profile] | None:
    """Return an input's column means and row means; None if it shows something other than the test card."""
    if not np.isfinite(plane).all():
        return None
    columns = _without_padding((plane[1:] != plane[:-1]).sum(0))
    rows = _without_padding((plane[:, 1:] != plane[:, :-1]).sum(1))
    content = plane[rows, columns]
    if min(content.shape) < _MIN_SIDE:
        return None
    column_means = content.mean(0)
    row_means = content.mean(1)
    residual = content - column_means - row_means[:, None]
    if residual.var() >= _MAX_RESIDUAL * content.var():
        return None
    height, width = plane.shape
    return _Profile(column_means, columns.start, width), _Profile(row_means, rows.start, height)


def _without_padding(changes: Array) -> slice:
    """Pick the lines that hold the card, from how often the value changes along each. Padding is flat."""
    lines = np.flatnonzero(changes > changes.max() / 4)
    return slice(int(lines[0]), int(lines[-1]) + 1) if len(lines) else slice(0, 0)


def _best_piece(signal: Array, means: Array, length: int) -> _Piece:
    """Find the piece of the signal, of this length, that is most like `means` once it is resized to theirs."""
    start = int(cv2.matchTemplate(signal[None], _resized(means, length), cv2.TM_CCOEFF_NORMED).argmax())
    piece = _resized(signal[start : start + length], len(means))
    return _Piece(cv2.matchTemplate(piece, means[None], cv2.TM_CCOEFF_NORMED).item(), start, length)


def _resized(values: Array, length: int) -> Array:
    return cv2.resize(values[None], (length, 1), interpolation=cv2.INTER_LINEAR)
