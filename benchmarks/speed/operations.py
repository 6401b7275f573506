"""The papers' own operations alone, on random arrays. The two losses include their gradients."""

from typing import Any

import numpy as np

from benchmarks.speed.case import Case, Request, beside_pytorch

CLASSES, CHANNELS = 19, 128
RELATION: dict[str, Any] = {"classes": CLASSES, "scale": 10.0, "margin": 0.5}
VOTE: dict[str, Any] = {"temperature": 0.1, "balance": 1.0}
PROTOTYPE_SCALE = 10.0

# The batch, for clips their frames, and the feature map: small, then large.
SHAPES = {
    "relation_loss": ((8, 41, 41), (2, 65, 129)),
    "vote": ((8, 41, 41), (2, 65, 129)),
    "prototype_loss": ((2, 5, 25, 30), (4, 5, 32, 64)),
}


def case(name: str, request: Request) -> Case:
    *rows, height, width = SHAPES[name][request.is_large]
    about = f"{' x '.join(map(str, rows))} maps of {height}x{width}"
    return Case(about, beside_pytorch("Operation", "Operation", name, (*rows, height * width)))


def arrays(cells: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The same for every side."""
    rng = np.random.default_rng(0)
    return {
        "features": rng.standard_normal((*cells, CHANNELS), np.float32),
        "others": rng.standard_normal((*cells, CHANNELS), np.float32),
        "prototypes": rng.standard_normal((CLASSES, CHANNELS), np.float32),
        "probabilities": rng.dirichlet(np.ones(CLASSES), cells).astype(np.float32),
        "labels": rng.integers(CLASSES, size=cells),
        "reliable": rng.random(cells) < 0.5,
    }
