from contextlib import closing
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from carjax.config import CacheSettings, Settings, default_config
from carjax.methods import METHODS
from carjax.ops.views import Encoded
from carjax.training.feature_cache import MAX_LABELED_VIEWS, FeatureCache, view_counts
from carjax.training.feed import Feed
from data_pipelines.sources import scenes
from data_pipelines.splits import partition


def patch_means(images):
    *rows, height, width, _ = images.shape
    return jnp.float32(images).reshape(*rows, height // 8, 8, width // 8, 8, 3).mean((-4, -2))


@pytest.fixture(scope="module")
def take(tmp_path_factory):
    """Batches from a new cache, whose encoder gives each patch's mean colour."""
    config = default_config()
    config.data.update(crop=(32, 48), clip_frames=2, scales=(0.7, 1.2))
    config.model.patch_size, config.train.batch_size, config.train.steps = 8, 4, 20_000
    config.cache.update(view=(96, 128), labeled_views=4, unlabeled_views=10)
    method, dataset = METHODS["card_tdc"](Settings.of(config), 6), scenes.load()
    feed = Feed.of(method, dataset, partition(dataset, "3", fold=0))
    network = SimpleNamespace(bind=lambda _: SimpleNamespace(encode=lambda x: Encoded(x, patch_means(x))))

    def take(start, steps):
        folder = tmp_path_factory.mktemp("cache")
        with closing(FeatureCache(feed, network, {}, folder).batches(method.stages()[-1], start)) as batches:
            assert not any(folder.iterdir())
            return list(islice(batches, steps))

    return take


def test_features_line_up_with_their_pixels_and_crops_avoid_the_padding(take):
    for batch in take(0, 6):
        assert batch["clips"]["image"].tokens.shape == (4, 2, 4, 6, 3)
        assert batch["labeled"]["mask"].shape == (4, 32, 48)
        for crops in batch.values():
            np.testing.assert_allclose(crops["image"].tokens, patch_means(crops["image"].pixels), rtol=1e-3)
            assert crops["valid"].all()


def test_a_resume_rebuilds_the_same_batches(take):
    first, second = take(0, 4)[2:]
    jax.tree.map(np.testing.assert_array_equal, take(2, 2), [first, second])
    assert not np.array_equal(first["labeled"]["mask"], second["labeled"]["mask"])


def test_the_cache_is_bounded_however_large_the_set():
    settings = replace(Settings(), cache=CacheSettings(labeled_views=96, unlabeled_views=192))
    assert view_counts(settings, 10**6, 10**7) == {"labeled": MAX_LABELED_VIEWS, "unlabeled": 192}
    assert view_counts(settings, 1, 5) == {"labeled": 96, "unlabeled": 5}
    assert view_counts(settings, 300, 0) == {"labeled": 300, "unlabeled": 0}
