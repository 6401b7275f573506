import jax
import numpy as np
import pytest
from flax import nnx

from carjax.config import Settings, default_config
from carjax.methods import METHODS
from carjax.methods.base import Context
from carjax.networks.segmenter import Architecture
from carjax.training.state import TrainState
from carjax.training.step import Trainer
from experiments.protocols.card import with_variant

CLASSES, SIDE = 3, 33

# Every departure from the paper, switched on whatever the defaults are.
EXTENDED = {
    "data.color_jitter": 0.4,
    "train.labeled_weight": 0.5,
    "train.class_balance": 0.5,
    "self_training.mix": "classmix",
    "self_training.paste_labeled": True,
    "card.pairs": "balanced",
    "card.relation_scale": 10.0,
    "card.relation_margin": 0.5,
    "card.progressive": False,
    "card.vote": "balanced",
    "card.vote_temperature": 0.1,
    "card.vote_weight": 2.0,
    "card.vote_balance": 0.5,
    "card.labeled_voters": 32,
}


@pytest.fixture(scope="session")
def make_method():
    """A method for 4 steps on labels and 6 of self-training, with the paper's settings unless `extended`."""

    def make(changes=(), *, extended=False):
        config = with_variant(default_config(), "paper")
        config.train.update(steps=10, supervised_steps=4, precision="float32")
        config.card.update(relation="carnet", width=8)
        config.method = "card"
        config.update_from_flattened_dict((EXTENDED if extended else {}) | dict(changes))
        return METHODS[config.method](Settings.of(config), CLASSES)

    return make


@pytest.fixture(scope="session")
def make_trainer(make_method):
    architecture = Architecture("resnet_tiny", CLASSES, output_stride=8, layout="caffe")
    return lambda *args, **options: Trainer(make_method(*args, **options), architecture)


@pytest.fixture(scope="session")
def make_state():
    """A state without an optimizer, whose teacher and student differ. NumPy draws it faster than XLA."""

    def make(trainer, step=0):
        rng = np.random.default_rng(0)

        def draw(path, x):
            u = rng.uniform(-1, 1, x.shape).astype(np.float32)
            if x.ndim == 4:
                return u * (6 / np.prod(x.shape[:3]).item()) ** 0.5
            return u / 10 + path[-1].key.endswith(("scale", "var"))

        networks, teacher = jax.tree.map_with_path(draw, (trainer.networks.shapes, trainer.segmenter.shapes))
        memory = jax.device_get(trainer.method.initial_memory(trainer.networks.abstract))
        return TrainState(np.int32(step), np.uint32([0, 1]), networks, memory, teacher)

    return make


@pytest.fixture(scope="session")
def make_context():
    def make(trainer, state):
        networks, teacher = trainer.networks.bind(state.networks), trainer.segmenter.bind(state.teacher)
        return Context(networks, teacher, dict(state.memory), state.step, nnx.Rngs(0))

    return make


@pytest.fixture(scope="session")
def make_batch():
    """Two crops of coloured tiles for each stream. The second is padded on the right."""

    def make():
        rng = np.random.default_rng(0)
        tiles = np.arange(SIDE) // 7
        valid = np.ones((2, SIDE, SIDE), bool)
        valid[1, :, 28:] = False
        images = rng.integers(256, size=(2, 2, 5, 5, 3), dtype=np.uint8)[:, :, tiles][:, :, :, tiles]
        mask = rng.integers(CLASSES, size=(2, 5, 5), dtype=np.uint8)[:, tiles][..., tiles]
        return {
            "labeled": {"image": images[0], "valid": valid, "mask": np.where(valid, mask, 255)},
            "unlabeled": {"image": images[1], "valid": valid.copy()},
        }

    return make
