"""Painting the shapes in Labelme's JSON files, by Labelme's own rules."""

import base64
import io
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw
from jaxtyping import Int

from data_pipelines import files
from data_pipelines.errors import UserError
from data_pipelines.images import MAX_PIXELS

UNPAINTED, IGNORED = "_background_", "__ignore__"
_LINE_WIDTH, _POINT_RADIUS = 10, 5


def is_side_file(path: Path) -> bool:
    """Whether this is some other program's JSON file. A damaged one may be a mask, and is refused later."""
    if path.suffix.lower() != ".json":
        return False
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    return not (isinstance(content, dict) and "shapes" in content)


def paint(path: Path) -> tuple[Int[np.ndarray, "height width"], tuple[str, ...]]:
    """Each pixel's place among the labels, and those labels. Later shapes cover earlier ones."""
    try:
        content = json.loads(files.read_text(path))
        size = int(content["imageWidth"]), int(content["imageHeight"])
        if not 0 < math.prod(size) <= MAX_PIXELS:
            raise ValueError(f"a picture of {size[0]}x{size[1]}")
        canvas, labels = PIL.Image.new("I", size), {UNPAINTED: 0}
        for shape in content["shapes"]:
            if not (label := " ".join(str(shape["label"] or "").split())):
                raise ValueError("a shape has no label")
            ink = labels.setdefault(label, len(labels))
            _draw(PIL.ImageDraw.Draw(canvas), shape, ink)
    except (LookupError, OSError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} cannot be read as a Labelme file ({type(error).__name__}: {error}). "
            "Save it again from Labelme."
        ) from error
    return np.asarray(canvas), tuple(labels)


def _draw(draw: PIL.ImageDraw.ImageDraw, shape: dict[str, Any], ink: int) -> None:
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if not np.isfinite(points).all():
        raise ValueError("a point is no number")
    x, y = points[0]
    match shape.get("shape_type") or "polygon":
        case "polygon" | "oriented_rectangle":
            draw.polygon(points, fill=ink, outline=ink)
        case "rectangle":  # It may have been dragged from any corner.
            draw.rectangle([*np.min(points, axis=0), *np.max(points, axis=0)], fill=ink, outline=ink)
        case "circle":
            draw.circle((x, y), math.dist(*points), fill=ink, outline=ink)
        case "point":
            draw.circle((x, y), _POINT_RADIUS, fill=ink, outline=ink)
        case "line" | "linestrip":
            draw.line(points, fill=ink, width=_LINE_WIDTH)
        case "mask":
            patch = np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(shape["mask"]))))
            draw.bitmap((int(x), int(y)), PIL.Image.fromarray(patch > 0), fill=ink)
        case other:
            raise ValueError(f"unknown shape {other!r}")
