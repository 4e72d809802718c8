"""What a physiologist would show: gratings, plaids, dots and shapes, on a grey screen.

Directions are anticlockwise from rightward. Distances are in image widths, and times in frames.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from whatwhere._utils.arrays import FloatArray, Pixels

N_DIRECTIONS = 12
DIRECTIONS = np.arange(N_DIRECTIONS) * 2 * np.pi / N_DIRECTIONS
PLAID_STEPS = 2
"""A plaid's gratings lie this many of the `DIRECTIONS` to each side of its own: 120° apart."""
N_PHASES = 8
COHERENCES = (0.0625, 0.125, 0.25, 0.5, 1.0)
N_DOT_DIRECTIONS = 8
FLOWS = {"expansion": 1, "contraction": -1, "anticlockwise": 1j, "clockwise": -1j}
"""As factors that turn a dot's place, a complex number, into the direction in which it moves."""
SHAPES = ("triangle", "square", "diamond", "disc", "upright bar", "level bar", "cross", "ring")
PLACES = ((0, 0), (-0.125, 0), (0.125, 0), (0, -0.125), (0, 0.125))
"""The shapes' centres, across and down. The first is the usual one."""
RADII = (0.2, 0.14, 0.28)

_GREY = 128
_GRATING_AMPLITUDE = 63
"""Half of full contrast, so that a plaid is the sum of two gratings."""
_SHORTEST_PERIOD_PIXELS = 4
_N_DOTS = 120
_DOT_SPEED = 1 / 32
_DOT_SIDE = 1 / 32
_DRAWING_SCALE = 4


@dataclass(frozen=True)
class Screen:
    """The model's input. Each call gives (n_stimuli, n_frames, height, width, 3)."""

    height: int
    width: int
    n_frames: int

    @property
    def spatial_frequencies(self) -> FloatArray:
        """Octaves, in cycles an image width."""
        highest = max(2, self.width // _SHORTEST_PERIOD_PIXELS)
        return 2.0 ** np.arange(1, highest.bit_length())

    @property
    def temporal_frequencies(self) -> FloatArray:
        """In cycles a frame."""
        return np.array([1 / 16, 1 / 8, 1 / 4] if self.n_frames > 1 else [0.0])

    def grey(self) -> Pixels:
        return self._as_pixels(np.zeros((1, 1, self.height, self.width)))

    def central_patches(self, rng: np.random.Generator, n: int = 16) -> Pixels:
        """Noise in the middle eighth of the screen's width, to find the units that look there."""
        x, y = self._coordinates()
        is_central = np.maximum(abs(x), abs(y)) <= max(1 / 16, 1 / self.width)
        noise = rng.uniform(-127, 127, (n, self.n_frames, self.height, self.width))
        return self._as_pixels(noise * is_central)

    def gratings(self, spatial: float, temporal: float) -> Pixels:
        """Each of the `DIRECTIONS`, at each of `N_PHASES`."""
        return self._as_pixels(self._waves(spatial, temporal))

    def plaids(self, spatial: float, temporal: float) -> Pixels:
        """In the same order. The gratings' relative phase varies too, so that it averages out."""
        waves = self._waves(spatial, temporal)
        other_phases = 3 * np.arange(N_PHASES) % N_PHASES
        first = np.roll(waves, PLAID_STEPS, axis=0)
        second = np.roll(waves, -PLAID_STEPS, axis=0)[:, other_phases]
        return self._as_pixels(first + second)

    def translating_dots(self, coherence: float, n: int, rng: np.random.Generator) -> Pixels:
        """`n` samples for each of `N_DOT_DIRECTIONS`. The incoherent dots step at random."""
        shape = (N_DOT_DIRECTIONS, n, self.n_frames, _N_DOTS)
        angle = np.arange(N_DOT_DIRECTIONS).reshape(-1, 1, 1, 1) * 2 * np.pi / N_DOT_DIRECTIONS
        angle = np.where(rng.random(shape) < coherence, angle, rng.uniform(0, 2 * np.pi, shape))
        travelled = _DOT_SPEED * np.cumsum(np.exp(1j * angle), axis=2)
        return self._draw_dots(self._scatter((N_DOT_DIRECTIONS, n, 1), rng) + travelled)

    def flowing_dots(self, n: int, rng: np.random.Generator) -> Pixels:
        """`n` samples of each of the `FLOWS`, at the translating dots' speed."""
        turn = np.array(list(FLOWS.values())).reshape(-1, 1, 1)
        places = [self._scatter((len(FLOWS), n), rng)]
        # Outward from the middle frame, so that the dots lie evenly there in every flow.
        for frame in range(1, self.n_frames):
            if frame % 2:
                places.append(places[-1] + _DOT_SPEED * turn * np.sign(places[-1]))
            else:
                places.insert(0, places[0] - _DOT_SPEED * turn * np.sign(places[0]))
        return self._draw_dots(np.stack(places, axis=2))

    def shapes(self, place: tuple[float, float], radius: float) -> Pixels:
        """Each of the `SHAPES`, white and still."""
        pictures = [self._draw_shape(shape, place, radius) for shape in SHAPES]
        return self._as_pixels(np.stack(pictures)[:, None])

    def _coordinates(self) -> tuple[FloatArray, FloatArray]:
        """(1, width) rightward and (height, 1) upward, from the middle."""
        x = (np.arange(self.width) - (self.width - 1) / 2) / self.width
        y = ((self.height - 1) / 2 - np.arange(self.height)) / self.width
        return x[None], y[:, None]

    def _waves(self, spatial: float, temporal: float) -> FloatArray:
        """(N_DIRECTIONS, N_PHASES, n_frames, height, width)"""
        x, y = self._coordinates()
        direction = DIRECTIONS.reshape(-1, 1, 1, 1, 1)
        along = x * np.cos(direction) + y * np.sin(direction)
        time = np.arange(self.n_frames) - (self.n_frames - 1) / 2
        phase = np.arange(N_PHASES)[:, None] / N_PHASES - temporal * time
        cycles = (spatial * along).astype(np.float32) + phase.astype(np.float32)[..., None, None]
        return _GRATING_AMPLITUDE * np.cos(2 * np.pi * cycles)

    def _scatter(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """(*shape, _N_DOTS) places on the screen, as complex numbers."""
        x, y = rng.uniform(-0.5, 0.5, (2, *shape, _N_DOTS))
        return x + 1j * y * self.height / self.width

    def _draw_dots(self, places: np.ndarray) -> Pixels:
        """From (..., n_frames, _N_DOTS). Dots wrap round at the edges; half of them are black."""
        places = places.reshape(-1, self.n_frames, _N_DOTS)
        side = max(1, round(_DOT_SIDE * self.width))
        left = np.rint(self.width * places.real + (self.width - side) / 2).astype(int)
        top = np.rint((self.height - side) / 2 - self.width * places.imag).astype(int)
        clip, frame, dot = np.indices(places.shape, sparse=True)
        contrast = np.zeros((*places.shape[:2], self.height, self.width), np.float32)
        for down, across in np.ndindex(side, side):
            row = (top + down) % self.height
            column = (left + across) % self.width
            contrast[clip, frame, row, column] = np.where(dot % 2, 127, -127)
        return self._as_pixels(contrast)

    def _draw_shape(self, shape: str, place: tuple[float, float], radius: float) -> FloatArray:
        picture = Image.new("L", (_DRAWING_SCALE * self.width, _DRAWING_SCALE * self.height))
        pen = ImageDraw.Draw(picture)
        x = picture.width * (0.5 + place[0])
        y = picture.height / 2 + picture.width * place[1]
        reach = radius * min(picture.size)
        thickness = max(1, round(reach / 2.5))
        if shape in ("upright bar", "cross"):
            pen.line((x, y - reach, x, y + reach), 127, thickness)
        if shape in ("level bar", "cross"):
            pen.line((x - reach, y, x + reach, y), 127, thickness)
        if shape in ("disc", "ring"):
            pen.circle((x, y), reach, 127 if shape == "disc" else None, 127, thickness)
        if shape in ("triangle", "square", "diamond"):
            n_sides = 3 if shape == "triangle" else 4
            pen.regular_polygon((x, y, reach), n_sides, 45 if shape == "diamond" else 0, 127)
        return np.asarray(picture.reduce(_DRAWING_SCALE), np.float32)

    def _as_pixels(self, contrast: FloatArray) -> Pixels:
        """From (..., n_frames or 1, height, width) differences from grey."""
        levels = np.rint(_GREY + contrast).astype(np.uint8).reshape(-1, *contrast.shape[-3:], 1)
        return np.broadcast_to(levels, (len(levels), self.n_frames, self.height, self.width, 3))
