"""The peak memory of `carjax predict` on a huge picture, and on a video and one ten times as long.

python -m benchmarks.predict_memory MODEL [--side 20000] [--frames 300] [--out FILE]
"""

import argparse
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2

from benchmarks.jobs import status_and_peak_bytes
from benchmarks.reporting import describe_machine, publish
from benchmarks.speed import stand_ins

_FRAME_SIZE = (240, 320)


def write_picture(path: Path, side: int) -> None:
    cv2.imwrite(str(path), stand_ins.picture(0, (side, side)))


def write_video(path: Path, length: int) -> None:
    stand_ins.write_video(path, _FRAME_SIZE, length)


def peak_bytes(model: str, path: Path) -> int:
    flags = ["--confidence", "--out", str(path.with_suffix(""))]
    status, peak = status_and_peak_bytes(["carjax", "predict", model, str(path), *flags])
    if status:
        sys.exit(f"carjax predict failed on {path.name}.")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.predict_memory", description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--side", type=int, default=20_000, help="of the picture; 0 leaves it out")
    parser.add_argument("--frames", type=int, default=300, help="of the shorter video; 0 leaves both out")
    parser.add_argument("--out", type=Path, metavar="FILE", help="where the figures go, as JSON")
    args = parser.parse_args()
    cases: list[tuple[str, Callable[[Path, int], None], int]] = [
        (f"{args.side}x{args.side}.jpg", write_picture, args.side)
    ]
    # The first video only fills the cache of compiled programs, for the other two alike.
    cases += [
        (f"{n}_frames.mp4", write_video, n) for n in (min(args.frames, 2), args.frames, 10 * args.frames)
    ]
    peaks = {}
    # A child's peak starts at its parent's size, so the inputs are made in another process.
    with tempfile.TemporaryDirectory() as scratch:
        for name, write, size in cases:
            if size:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as maker:
                    maker.submit(write, Path(scratch, name), size).result()
                peaks[name] = peak_bytes(args.model, Path(scratch, name))
    command = f"python -m benchmarks.predict_memory MODEL --side {args.side} --frames {args.frames}"
    results = {"command": command, "peak_bytes": peaks} | describe_machine(None, ["jax", "pillow", "av"])
    publish(results, ["Input", "Peak GB"], [(name, f"{x / 1e9:.3f}") for name, x in peaks.items()], args.out)


if __name__ == "__main__":
    main()
