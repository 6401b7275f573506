"""CARD's Figure 1 for a report: pseudo labels before and after correction, and how pixels are related."""

import base64
from contextlib import closing
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import scipy
from jaxtyping import Array

from carjax import hosts
from carjax.methods.base import Context, Crops
from carjax.methods.card import Card
from carjax.methods.self_training import unlabeled_crops
from carjax.ops.grid import Grid
from carjax.ops.normalization import unit_vectors
from carjax.ops.views import Encoded
from carjax.training.feature_cache import FeatureCache
from carjax.training.feed import Feed
from carjax.training.state import TrainState
from carjax.training.step import Trainer
from carjax.workflows.report_pictures import marked_url, mask_url, picture_url
from data_pipelines.dataset import IGNORE, Classes

_CROPS = 4
# A page cannot hold the cosines of all pairs, so it gets short vectors whose products are close to them.
_MAX_CELLS_A_SIDE = 42
_RANK = 64


def corrections(
    trainer: Trainer, state: TrainState, feed: Feed | FeatureCache, classes: Classes
) -> list[dict[str, Any]]:
    """The final teacher on the first unlabelled crops of training, which a cache has encoded already.

    A method that corrects no labels gives none.
    """
    method, stage = trainer.method, trainer.method.schedule()[-1]
    if not isinstance(method, Card) or not stage.steps:
        return []
    stream = stage.streams[-1]
    networks: Any = trainer.networks.abstract
    grids = {"encoder": networks["segmenter"].level_grids[-1]}
    if method.settings.card.relation == "carnet":
        grids["carnet"] = networks["relation"].grid

    def look(context: Context, batch: Crops) -> dict[str, Array]:
        crops = unlabeled_crops({stream: batch})
        labels, corrected, _, teacher = method.denoise(context, crops)
        image, frames = crops["image"], len(labels) // len(batch["valid"])
        seen = {
            "image": image.pixels if isinstance(image, Encoded) else image,
            "before": labels,
            "after": corrected,
            "encoder": unit_vectors(teacher.levels[-1]),
            "carnet": unit_vectors(context.networks["relation"](teacher.levels, train=False)),
        }
        return {name: x[::frames][:_CROPS] for name, x in seen.items()}

    stage = replace(stage, streams=(stream,), pseudo_labels=look)
    labeler = trainer.labeler(stage)
    assert labeler is not None
    with closing(feed.batches(stage, 0)) as batches:
        first = hosts.together(lambda: next(batches)[stream])
    seen = jax.device_get(labeler(state, hosts.assembled(first)))
    crops = (dict(zip(seen, row, strict=True)) for row in zip(*seen.values(), strict=True))
    return [correction_figure(crop, grids, classes) for crop in crops if np.any(crop["before"] != IGNORE)]


def correction_figure(
    crop: dict[str, np.ndarray], grids: dict[str, Grid], classes: Classes
) -> dict[str, Any]:
    # A mirrored crop has its padding on the left. That stays, since the grids start at the corner.
    height, width = (int(places.max()) + 1 for places in np.nonzero(crop["before"] != IGNORE))
    image, before, after = (
        crop[name][:height, :width].astype(np.uint8) for name in ("image", "before", "after")
    )
    changed = before != after
    # The pixel that is chosen at first lies deepest inside a corrected area, or else in the middle.
    depth = scipy.ndimage.distance_transform_edt(np.pad(changed | ~changed.any(), 1))[1:-1, 1:-1]
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    return {
        "picture": picture_url(image),
        "before": mask_url(before, classes.colors),
        "after": mask_url(after, classes.colors),
        "changed": marked_url(changed),
        "changed_share": float(100 * changed.mean()),
        "size": [width, height],
        "pixel": [int(x), int(y)],
        "maps": {name: relation_map(crop[name], grid) for name, grid in grids.items()},
    }


def relation_map(units: np.ndarray, grid: Grid) -> dict[str, Any]:
    """Unit vectors `[rows, columns, depth]` as int8 vectors of their main directions, scaled by 127."""
    every = -(-max(units.shape[:2]) // _MAX_CELLS_A_SIDE)
    units = units[::every, ::every].astype(np.float32)
    vectors = units.reshape(-1, units.shape[-1])
    if (depth := vectors.shape[1]) > _RANK:
        vectors = (
            vectors @ scipy.linalg.eigh(vectors.T @ vectors, subset_by_index=(depth - _RANK, depth - 1))[1]
        )
    return {
        "rows": units.shape[0],
        "columns": units.shape[1],
        "origin": grid.origin,
        "stride": grid.stride * every,
        "vectors": base64.b64encode(np.round(127 * vectors).astype(np.int8).tobytes()).decode(),
    }
