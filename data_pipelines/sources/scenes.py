"""Generated street videos with exact masks and exact motion, for the demo and for tests.

A video is a stack of flat layers that slide past the camera by whole pixels. Light, fog and colours vary
widely between videos, so a few labelled frames cover few of the looks; shape and texture tell the class.
"""

import colorsys
from dataclasses import dataclass
from functools import cache, partial

import cv2
import numpy as np
from jaxtyping import Float32

from data_pipelines.dataset import IGNORE, Classes, Dataset, Image, Mask, Record

CLASSES = Classes(
    names=("sky", "building", "road", "tree", "car", "person"),
    colors=((110, 170, 220), (130, 120, 115), (128, 64, 128), (107, 160, 35), (20, 40, 180), (230, 30, 70)),
)
_SKY, _BUILDING, _ROAD, _TREE, _CAR, _PERSON = range(len(CLASSES))

HEIGHT, WIDTH = 96, 128
_TRAIN_VIDEOS, _TRAIN_FRAMES = 60, 8
_VAL_VIDEOS, _VAL_FRAMES = 24, 3
# Layers overhang the frame by as much as the fastest one travels.
_MARGIN_Y, _MARGIN_X = _TRAIN_FRAMES, 5 * _TRAIN_FRAMES
_LAYER_HEIGHT, _LAYER_WIDTH = HEIGHT + 2 * _MARGIN_Y, WIDTH + 2 * _MARGIN_X

_Rgb = Float32[np.ndarray, "3"]


def load() -> Dataset:
    """The same scenes every time. `val` shares no video with `train`."""
    train = _records(range(_TRAIN_VIDEOS), _TRAIN_FRAMES)
    val = _records(range(_TRAIN_VIDEOS, _TRAIN_VIDEOS + _VAL_VIDEOS), _VAL_FRAMES)
    return Dataset("scenes", CLASSES, train, {"train": train, "val": val}, scored_split="val")


def true_flow(video: str, frame: int) -> Float32[np.ndarray, "height width 2"]:
    """The (x, y) step in pixels that takes each pixel of `frame` to its place in the next frame.

    Motion is uniform, so the negative leads to the pixel's place in the frame before.
    """
    return _film(video).flows[frame].astype(np.float32)


def _records(numbers: range, frames: int) -> tuple[Record, ...]:
    return tuple(
        Record(f"{video}_{frame}", partial(_image, video, frame), partial(_mask, video, frame), video, frame)
        for video in (f"scene{number:02d}" for number in numbers)
        for frame in range(frames)
    )


def _image(video: str, frame: int) -> Image:
    return _film(video).images[frame].copy()


def _mask(video: str, frame: int) -> Mask:
    return _film(video).masks[frame].copy()


@dataclass(frozen=True)
class _Film:
    images: np.ndarray
    masks: np.ndarray
    flows: np.ndarray


class _Layer:
    """A sheet that is painted together with its mask, and is transparent where that is IGNORE."""

    def __init__(self, label: int, speed: int, distance: float) -> None:
        self.label, self.speed, self.distance = label, speed, distance
        self.image = np.zeros((_LAYER_HEIGHT, _LAYER_WIDTH, 3), np.float32)
        self.mask = np.full((_LAYER_HEIGHT, _LAYER_WIDTH), IGNORE, np.uint8)

    def polygon(self, points: list[tuple[float, float]], color: _Rgb) -> None:
        corners = np.round(points).astype(np.int32)
        cv2.fillPoly(self.image, [corners], color.tolist())
        cv2.fillPoly(self.mask, [corners], self.label)

    def box(self, left: float, top: float, right: float, bottom: float, color: _Rgb) -> None:
        corners = (round(left), round(top)), (round(right), round(bottom))
        cv2.rectangle(self.image, *corners, color.tolist(), cv2.FILLED)
        cv2.rectangle(self.mask, *corners, self.label, cv2.FILLED)

    def oval(self, x: float, y: float, half_width: float, half_height: float, color: _Rgb) -> None:
        centre, axes = (round(x), round(y)), (round(half_width), round(half_height))
        cv2.ellipse(self.image, centre, axes, 0, 0, 360, color.tolist(), cv2.FILLED)
        cv2.ellipse(self.mask, centre, axes, 0, 0, 360, self.label, cv2.FILLED)

    def roughen(self, rng: np.random.Generator, grain: int, strength: float) -> None:
        noise = rng.standard_normal((_LAYER_HEIGHT // grain, _LAYER_WIDTH // grain), np.float32)
        self.image *= 1 + strength * cv2.resize(noise, (_LAYER_WIDTH, _LAYER_HEIGHT))[..., None]


@cache  # All videos together take 50 MB.
def _film(video: str) -> _Film:
    rng = np.random.default_rng(list(video.encode()))
    layers = _street(rng)
    tilt = int(rng.integers(-1, 2))
    light = rng.uniform(0.5, 1.25) * _color(rng.random(), rng.uniform(0, 0.4), 1.0)
    fog, fog_color = 0.7 * rng.random() ** 2, _color(rng.random(), rng.uniform(0, 0.3), rng.uniform(0.5, 1))

    shape = (_TRAIN_FRAMES, HEIGHT, WIDTH)
    film = _Film(np.zeros((*shape, 3), np.uint8), np.zeros(shape, np.uint8), np.zeros((*shape, 2), np.int8))
    film.flows[..., 1] = tilt
    for layer in layers:
        haze = fog * layer.distance
        lit = cv2.transform(
            layer.image, 255 * np.column_stack([np.diag(light * (1 - haze)), haze * fog_color])
        )
        pixels = lit.clip(0, 255).astype(np.uint8)
        for frame in range(_TRAIN_FRAMES):
            top, left = _MARGIN_Y - tilt * frame, _MARGIN_X - layer.speed * frame
            view = np.s_[top : top + HEIGHT, left : left + WIDTH]
            opaque = layer.mask[view] != IGNORE
            cv2.copyTo(pixels[view], opaque.view(np.uint8), film.images[frame])
            film.masks[frame][opaque] = layer.label
            film.flows[frame, ..., 0][opaque] = layer.speed

    noise = rng.uniform(1, 5)
    for image in film.images:  # A lens and a sensor.
        blurred = cv2.GaussianBlur(image, (3, 3), 0.5)
        image[:] = (blurred + noise * rng.standard_normal((HEIGHT, WIDTH, 1), np.float32)).clip(0, 255)
    return film


def _street(rng: np.random.Generator) -> list[_Layer]:
    """The layers from far to near. Nearer ones pass faster, and cars and people also move by themselves."""
    horizon = _MARGIN_Y + HEIGHT * rng.uniform(0.48, 0.7)
    kerb = horizon + 8
    lane = (_MARGIN_Y + HEIGHT - kerb) / 2
    pan = int(rng.choice([-1, 1]))
    return [
        _sky(rng),
        _buildings(rng, horizon, pan),
        _road(rng, horizon, kerb, kerb + lane, 2 * pan),
        _trees(rng, horizon + 2, 2 * pan),
        _people(rng, kerb - 1, 2 * pan + int(rng.choice([-1, 1]))),
        _cars(rng, kerb + 0.7 * lane, 30, int(rng.integers(-4, 0))),
        _cars(rng, kerb + 1.7 * lane, 40, int(rng.integers(1, 6))),
    ]


def _color(hue: float, saturation: float, value: float) -> _Rgb:
    return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value), np.float32)


def _places(rng: np.random.Generator, smallest_gap: float, largest_gap: float) -> list[float]:
    gaps = rng.uniform(smallest_gap, largest_gap, int(_LAYER_WIDTH / smallest_gap) + 2)
    return [x for x in (gaps.cumsum() - largest_gap * rng.random()).tolist() if x < _LAYER_WIDTH]


def _sky(rng: np.random.Generator) -> _Layer:
    layer = _Layer(_SKY, speed=0, distance=1.0)
    zenith = _color(rng.normal(0.6, 0.1), rng.uniform(0.1, 0.8), rng.uniform(0.35, 1))
    glow = _color(rng.uniform(0.45, 1.2), rng.uniform(0.05, 0.6), rng.uniform(0.7, 1))
    layer.image[:] = np.linspace(zenith, 1.4 * glow - 0.4 * zenith, _LAYER_HEIGHT)[:, None]
    layer.mask[:] = _SKY
    layer.roughen(rng, grain=16, strength=0.07)
    return layer


def _buildings(rng: np.random.Generator, ground: float, speed: int) -> _Layer:
    layer = _Layer(_BUILDING, speed, distance=0.85)
    hue, saturation, value = rng.random(), rng.uniform(0.1, 0.6), rng.uniform(0.4, 0.9)
    for left in _places(rng, 20, 44):
        wall = _color(rng.normal(hue, 0.07), saturation, value * rng.uniform(0.75, 1.15))
        glass = _color(0.13, 0.5, 1.0) if rng.random() < 0.25 else wall * rng.uniform(0.35, 0.65)
        pitch, storey = int(rng.integers(6, 9)), int(rng.integers(7, 10))
        left, top = round(left), round(ground * rng.uniform(0.15, 0.7))
        right = left + pitch * int(rng.integers(3, 6)) + 2
        layer.box(left, top, right, ground + 1, wall)
        layer.box(left - 1, top, right + 1, top + 1, wall * 0.7)
        for x in range(left + 3, right - 3, pitch):
            for y in range(top + 4, round(ground) - 5, storey):
                layer.box(x, y, x + pitch - 4, y + storey - 5, glass)
    return layer


def _road(rng: np.random.Generator, horizon: float, kerb: float, middle: float, speed: int) -> _Layer:
    layer = _Layer(_ROAD, speed, distance=0.5)
    asphalt = _color(rng.random(), rng.uniform(0, 0.35), rng.uniform(0.2, 0.65))
    layer.box(0, horizon, _LAYER_WIDTH, kerb, asphalt * 1.3)
    layer.box(0, kerb, _LAYER_WIDTH, _LAYER_HEIGHT, asphalt)
    paint = _color(0.14, rng.uniform(0, 0.7), 0.95)
    for left in range(int(rng.integers(24)), _LAYER_WIDTH, 24):
        layer.box(left, middle, left + 11, middle + 1, paint)
    layer.roughen(rng, grain=1, strength=0.06)
    return layer


def _trees(rng: np.random.Generator, ground: float, speed: int) -> _Layer:
    layer = _Layer(_TREE, speed, distance=0.6)
    hue, saturation, value = rng.uniform(-0.1, 0.48), rng.uniform(0.35, 0.85), rng.uniform(0.35, 0.8)
    for x in _places(rng, 22, 75):
        radius = rng.uniform(8, 14)
        y = ground - radius - rng.uniform(7, 16)
        layer.box(x - 1, y, x + 1, ground, _color(0.07, 0.5, 0.3))
        for dx, dy in rng.uniform(-0.6, 0.6, (7, 2)) * radius:
            leaves = _color(rng.normal(hue, 0.02), saturation, value * (1 - 0.4 * dy / radius))
            layer.oval(x + dx, y + dy, 0.6 * radius, 0.55 * radius, leaves)
    layer.roughen(rng, grain=2, strength=0.22)
    return layer


def _people(rng: np.random.Generator, ground: float, speed: int) -> _Layer:
    layer = _Layer(_PERSON, speed, distance=0.4)
    hue = rng.random()
    for x in _places(rng, 14, 60):
        unit = rng.uniform(2.6, 3.6)
        coat = _color(rng.normal(hue, 0.1), rng.uniform(0.3, 0.9), rng.uniform(0.4, 1))
        trousers = _color(rng.random(), 0.4, rng.uniform(0.1, 0.5))
        hip = ground - 3.3 * unit
        for side in (-1, 1):
            foot = x + side * unit * rng.uniform(0.6, 1.2)
            layer.polygon(
                [(x, hip), (x + side * unit, hip), (foot + side, ground), (foot - side, ground)], trousers
            )
        layer.box(x - 1.1 * unit, hip - 3 * unit, x + 1.1 * unit, hip, coat)
        layer.oval(x, hip - 3.9 * unit, 0.8 * unit, 0.9 * unit, _color(0.07, 0.45, rng.uniform(0.35, 1)))
    return layer


def _cars(rng: np.random.Generator, ground: float, typical_length: float, speed: int) -> _Layer:
    layer = _Layer(_CAR, speed, distance=0.25)
    hue = rng.random()
    for left in _places(rng, 1.4 * typical_length, 4 * typical_length):
        paint = _color(rng.normal(hue, 0.1), rng.uniform(0.1, 0.9), rng.uniform(0.35, 1))
        unit = typical_length * rng.uniform(0.85, 1.15) / 10
        cabin = [(1.5, 2.4), (2.8, 4.2), (6.6, 4.2), (8.2, 2.4)]
        body = [(0, 0.8), (0, 2.2), *cabin, (10, 2), (10, 0.8)]
        window = [(2.5, 2.6), (3.2, 3.7), (6.4, 3.7), (7.4, 2.6)]
        for outline, color in ((body, paint), (window, 0.25 * paint + _color(0.56, 0.4, 0.3))):
            layer.polygon([(left + x * unit, ground - y * unit) for x, y in outline], color)
        for axle in (2.2, 7.8):
            for radius, grey in ((unit, 0.08), (0.4 * unit, 0.7)):
                layer.oval(left + axle * unit, ground - 0.8 * unit, radius, radius, _color(0, 0, grey))
    return layer
