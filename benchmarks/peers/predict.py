"""`carjax predict` and `carjax evaluate`, as one would write them around PyTorch or onnxruntime.

    python -m benchmarks.peers.predict plain|tuned|onnxruntime MODEL INPUT --out DIR | --masks DIR

Threads read and write while the network runs. Only the runtime that is asked for is imported.
"""

import argparse
import json
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image

from carjax.inference.windows import views
from data_pipelines.videos import frames_of, writing_mp4

Network = Callable[[np.ndarray], np.ndarray]
_FRAME_RATE = 25


def pytorch(folder: Path, about: dict[str, Any], *, tuned: bool) -> Network:
    """In the same windows as carjax."""
    import torch

    from benchmarks.peers import light, networks, ops
    from carjax.config import ModelSettings

    device, stored, classes = ops.best_device(), about["network"], len(about["classes"])
    torch.backends.cudnn.benchmark = False  # It would start again for each size.
    settings = ModelSettings(**{name: stored[name] for name in ("backbone", "output_stride", "patch_size")})
    is_light, layout = stored["head"] == "light", torch.channels_last if tuned else torch.contiguous_format
    network = light.Light(settings, classes, fused=tuned) if is_light else networks.DeepLab(settings, classes)
    network.load_state_dict(torch.load(folder / "model.pt"))
    network.eval().to(device, memory_format=layout)  # type: ignore[call-overload]

    def logits(image: np.ndarray) -> torch.Tensor:
        x = torch.tensor(image, device=device)[None].permute(0, 3, 1, 2).float()
        with torch.autocast(device.type, torch.bfloat16, enabled=tuned):
            return network(x.contiguous(memory_format=layout)).logits[0]

    @torch.inference_mode()
    def predict(image: np.ndarray) -> np.ndarray:
        if len(seen := views(image.shape[:2], about["input"]["window"])) == 1:
            return logits(image).max(0).indices.byte().cpu().numpy()
        total = torch.zeros(classes, *image.shape[:2], device=device)
        for view in seen:
            weights = torch.tensor(np.outer(view.row_weights, view.column_weights), device=device)
            total[:, *view.window].addcmul_(logits(image[view.window]).softmax(0), weights)
        return total.max(0).indices.byte().cpu().numpy()

    return predict


def tiles(size: tuple[int, ...], window: int | None) -> list[tuple[slice, ...]]:
    """An export gives no probabilities to average, so its windows do not overlap, which is less work."""
    side = max(views(size, window)[0].size)
    edges = (np.linspace(0, length, math.ceil(length / side) + 1).astype(int).tolist() for length in size)
    return list(product(*([slice(*pair) for pair in pairwise(axis)] for axis in edges)))


def onnxruntime(folder: Path, about: dict[str, Any]) -> Network:
    """Each picture or tile is resized to the one size that the export takes."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from onnxruntime import InferenceSession

    session = InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    size = session.get_inputs()[0].shape[2:0:-1]

    def predict(image: np.ndarray) -> np.ndarray:
        mask = np.empty(image.shape[:2], np.uint8)
        for tile in tiles(mask.shape, about["input"]["window"]):
            [[found]] = session.run(["masks"], {"images": cv2.resize(image[tile], size)[None]})
            mask[tile] = cv2.resize(found, mask[tile].shape[::-1], interpolation=cv2.INTER_NEAREST)
        return mask

    return predict


RUNTIMES: dict[str, Callable[[Path, dict[str, Any]], Network]] = {
    "plain": partial(pytorch, tuned=False),
    "tuned": partial(pytorch, tuned=True),
    "onnxruntime": onnxruntime,
}


def _read_ahead(source: Path, thread: ThreadPoolExecutor) -> Iterator[np.ndarray]:
    paths = sorted(source.glob("*"))
    images = (np.asarray(PIL.Image.open(path)) for path in paths) if paths else frames_of(source)
    reading = thread.submit(next, images, None)
    while (image := reading.result()) is not None:
        reading = thread.submit(next, images, None)
        yield image


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=RUNTIMES)
    for name in ("model", "input", "--out", "--masks"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args(arguments)
    about = json.loads((args.model / "model.json").read_text())
    network, colors = RUNTIMES[args.runtime](args.model, about), np.array(about["colors"], np.uint8)
    confusion = np.zeros(len(colors) ** 2, np.int64)

    def score(number: int, _: np.ndarray, mask: np.ndarray) -> None:
        truth = np.asarray(PIL.Image.open(args.masks / f"{number:06d}.png")).astype(np.int32)
        confusion[:] += np.bincount((truth * len(colors) + mask).ravel(), minlength=len(confusion))[
            : len(confusion)
        ]

    def write(number: int, image: np.ndarray, mask: np.ndarray) -> None:
        (picture := PIL.Image.fromarray(mask)).putpalette(colors.tobytes())
        picture.save(args.out / f"{number:06d}.png")
        overlay = cv2.addWeighted(image, 0.5, colors.take(mask, axis=0), 0.5, 0)
        if args.input.is_file():
            add(number / _FRAME_RATE, overlay)
        else:
            PIL.Image.fromarray(overlay).save(args.out / f"{number:06d}.jpg", quality=90)

    with ExitStack() as stack:
        if args.out:
            args.out.mkdir()
        if args.input.is_file():
            add = stack.enter_context(writing_mp4(args.out / "overlay.mp4", _FRAME_RATE))
        threads = stack.enter_context(ThreadPoolExecutor(2))
        writing = threads.submit(lambda: None)
        for number, image in enumerate(_read_ahead(args.input, threads)):
            mask = network(image)
            writing.result()
            writing = threads.submit(write if args.out else score, number, image, mask)
        writing.result()
    if args.masks:
        print(confusion.reshape(len(colors), -1).tolist())


if __name__ == "__main__":
    main()
