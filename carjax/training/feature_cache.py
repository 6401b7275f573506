"""A frozen encoder's features, computed once for a bounded number of views and then only cropped."""

import logging
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import grain
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from carjax import hardware, hosts, terminal
from carjax.config import Settings
from carjax.methods.base import Stage
from carjax.networks.segmenter import Segmenter
from carjax.networks.variables import Blueprint, Variables
from carjax.ops.views import Encoded, jitter_colors
from carjax.training.feed import Feed
from data_pipelines.clips import Clip
from data_pipelines.crops import Example, stack
from data_pipelines.dataset import even_sample
from data_pipelines.formats import is_remote
from data_pipelines.loader import endless, prefetch, train_batches

MAX_LABELED_VIEWS = 1000


def view_counts(settings: Settings, labeled: int, unlabeled: int) -> dict[str, int]:
    """How many views are encoded. Every labelled picture gets one, up to a limit."""
    cache = settings.cache
    return {
        "labeled": max(cache.labeled_views, min(labeled, MAX_LABELED_VIEWS)),
        "unlabeled": min(cache.unlabeled_views, unlabeled),
    }


def is_cached(stage: Stage) -> bool:
    """A cached crop knows its whole picture, which would leave nothing to learn from two overlapping ones."""
    return not stage.fine_tunes and set(stage.streams) <= {"labeled", "unlabeled", "clips"}


class FeatureCache:
    """Stands in for a `Feed`. Each host encodes its share of the views, and keeps a copy of all.

    The files have no names, so that none outlives the process. They lie in `folder`, unless that is shared.
    """

    def __init__(self, feed: Feed, network: Blueprint[Segmenter], variables: Variables, folder: Path):
        self._feed, self._settings = feed, feed.settings
        self._folder = None if is_remote(folder) or hosts.count() > 1 else folder
        replicated, divided = hardware.shardings()
        # A copy, since training consumes its state.
        self._variables = jax.jit(partial(jax.tree.map, jnp.copy), out_shardings=replicated)(variables)
        self._views: dict[str, Example] = {}
        self.cropping = feed.cropping

        def jitter(row: Array, image: Array) -> Array:
            key = jax.random.fold_in(jax.random.key(self._settings.seed), row)
            return (
                jitter_colors(key, image[None], self._settings.data.color_jitter)[0].round().astype(jnp.uint8)
            )

        def encode(variables: Variables, images: Array, rows: Array, labeled: Array) -> tuple[Array, Array]:
            # The teacher needs unlabelled views as they are.
            images = jnp.where(labeled, jax.vmap(jitter)(rows, images), images)
            return images, network.bind(variables).encode(images).tokens.astype(jnp.float16)

        self._encode: Callable = jax.jit(encode, in_shardings=(replicated, divided, divided, replicated))

    def batches(self, stage: Stage, start_step: int) -> Generator[dict[str, Any], None, None]:
        """As `Feed.batches`, but each `image` is `Encoded` in a stage that `is_cached`."""
        if not is_cached(stage):
            self._views.clear()
            return self._feed.batches(stage, start_step)
        size, streams = self._settings.train.batch_size, {name: self._crops(name) for name in stage.streams}
        rows = hosts.share(range(size))

        def batches_at(step: int) -> dict[str, Any]:
            batch: dict[str, Any] = {
                name: stack([crops[step * size + row] for row in rows]) for name, crops in streams.items()
            }
            return {
                name: {"image": Encoded(crops.pop("pixels"), crops.pop("tokens"))} | crops
                for name, crops in batch.items()
            }

        return prefetch(grain.MapDataset.range(start_step, sys.maxsize // size).map(batches_at))

    def _crops(self, name: str) -> grain.MapDataset:
        if name not in self._views:
            self._views[name] = self._encoded_views(name)
        views, patch, crop = self._views[name], self._settings.model.patch_size, self._settings.data.crop

        def draw(row: int, rng: np.random.Generator) -> Example:
            return _crop({key: x[row] for key, x in views.items()}, rng, crop, patch)

        return endless(range(len(views["valid"])), draw, seed=self._settings.seed, name=f"cached {name}")

    def _encoded_views(self, name: str) -> Example:
        settings, records, devices = self._settings, self._feed.streams[name], jax.device_count()
        frames = records[0].length if isinstance(records[0], Clip) else 1
        counts = view_counts(settings, len(records), len(records) * frames)
        count = counts["labeled"] if name == "labeled" else max(1, counts["unlabeled"] // frames)
        if name == "labeled" and count < len(records):
            logging.getLogger(__name__).warning(
                f"The cache holds {count:,} of the {len(records):,} labelled pictures. To learn from "
                "them all, raise cache.labeled_views, or set cache.enabled to False."
            )
        batches = train_batches(
            {name: even_sample(records, count)},
            cropping=replace(self.cropping, size=settings.cache.view),
            batch_size=devices,
            seed=settings.seed,
            start_step=0,
            shard_index=hosts.index(),
            shard_count=hosts.count(),
        )
        with closing(batches), terminal.progress_bar() as bar:
            starts = bar.track(range(0, count, devices), description=f"encoding ({name})")
            views = (
                self._with_tokens(
                    batch[name], hosts.share(start + np.arange(devices)), labeled=name == "labeled"
                )
                for start, batch in zip(starts, batches, strict=False)
            )
            return {key: x[:count] for key, x in _on_disk(views, self._folder).items()}

    def _with_tokens(self, crops: Example, rows: np.ndarray, *, labeled: bool) -> Example:
        """All hosts' views. A clip's frames are encoded one by one, so one program serves every stream."""
        images = crops.pop("image")
        frames = images.reshape(len(images), -1, *images.shape[-3:]).swapaxes(0, 1)
        encoded = hosts.whole(
            [self._encode(self._variables, *hosts.assembled((x, rows)), labeled) for x in frames]
        )
        pixels, tokens = (np.stack(parts, 1) for parts in zip(*encoded, strict=True))
        return hosts.whole(hosts.assembled(crops)) | {
            "pixels": pixels.reshape(-1, *images.shape[1:]),
            "tokens": tokens.reshape(-1, *images.shape[1:-3], *tokens.shape[2:]),
        }


def _on_disk(batches: Iterable[Example], folder: Path | None) -> Example:
    """The batches joined, as memory maps. Writing through a map would crash on a full disk."""
    with ExitStack() as open_files:
        files: dict[str, IO[bytes]] = defaultdict(
            lambda: open_files.enter_context(tempfile.TemporaryFile(dir=folder))
        )
        for batch in batches:
            for key, x in batch.items():
                files[key].write(x.tobytes())
                files[key].flush()
        return {
            key: np.memmap(files[key], x.dtype, "r").reshape(-1, *x.shape[1:]) for key, x in batch.items()
        }


def _crop(view: Example, rng: np.random.Generator, size: tuple[int, int], patch: int) -> Example:
    """Whole patches, clear of the view's padding where they can be. Half are mirrored, features and all."""
    filled = view["valid"].reshape(-1, *view["valid"].shape[-2:])[0]
    extents = filled[:, 0].sum(), filled[0].sum()
    top, left = (
        rng.integers(max(0, extent - length) // patch + 1)
        for extent, length in zip(extents, size, strict=True)
    )
    mirrored, axis = rng.choice([False, True]), view["valid"].ndim - 2

    def cut(key: str, x: np.ndarray) -> np.ndarray:
        unit = 1 if key == "tokens" else patch
        rows, columns = (
            slice(start * unit, (start + length // patch) * unit)
            for start, length in zip((top, left), size, strict=True)
        )
        window = x[(slice(None),) * axis + (rows, columns)]
        return np.flip(window, axis + 1) if mirrored else window

    return {key: cut(key, x) for key, x in view.items()}
