"""`carjax export`."""

import math
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path

from carjax import terminal
from carjax.inference.model_files import write_model
from carjax.inference.portable import WRITERS, write_portable
from carjax.inference.video_model import VideoModel
from carjax.schema import choose
from carjax.workflows.load import load
from data_pipelines.errors import UserError
from data_pipelines.formats import local_path, refuse_existing

_MOST_PIXELS = 40_000_000  # An export holds every class's probability for the whole picture.
_GIVE_SIZE = "Give the size of the pictures that the export will take: --size HEIGHT WIDTH."


def export(
    model: str | Path,
    out: str | Path,
    step: int | None = None,
    format: str = "carjax",
    size: Sequence[int] | None = None,
) -> None:
    """Writes the segmenter of a run, or of an exported model, to `out`, which must be new.

    Args:
        format: `carjax` or `stablehlo`, which are folders, or `onnx`, which is one file.
        size: The height and width of the pictures that `stablehlo` or `onnx` takes. None is as in training.
    """
    choose({"carjax": None, **WRITERS}, "--format", format)
    refuse_existing(path := local_path(out), as_file=format == "onnx")
    loaded = load(model, step)
    if format == "carjax":
        if size is not None:
            raise UserError("The format carjax takes pictures of any size. Leave out --size.")
        write_model(loaded, path)
        return
    if isinstance(loaded, VideoModel):
        raise UserError(
            f"{model} is a video model, which carries its results from frame to frame, and {format} is for "
            "single frames. Use --format carjax, or export the model of its key frames."
        )
    height, width = _checked(loaded.description.size if size is None else size)
    share = write_portable(loaded, path, format, (height, width))
    terminal.say(
        f"The export takes pictures {height} high and {width} wide. On two generated ones it agrees with the "
        f"model in float32 on {share:.3%} of the pixels."
    )


def _checked(size: Sequence[int] | None) -> list[int]:
    if not (
        isinstance(size, Sequence) and len(size) == 2 and all(isinstance(x, Integral) and x > 0 for x in size)
    ):
        raise UserError(f"The size is {size!r}, not two whole numbers above 0. {_GIVE_SIZE}")
    if math.prod(size) > _MOST_PIXELS:
        raise UserError(
            f"An export takes at most {_MOST_PIXELS:,} pixels a picture, not {size[0]} by {size[1]}. "
            "Give a smaller --size, and cut the pictures into tiles of that size."
        )
    return [int(length) for length in size]
