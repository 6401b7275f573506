"""The PyTorch peers do the work that carjax does."""

import dataclasses
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from unittest import mock

import jax
import numpy as np
import pytest

from benchmarks.tables import UNFROZEN
from carjax.config import Settings
from carjax.methods import METHODS, card, card_tdc, tdc, unimatch
from carjax.networks import pspnet
from carjax.networks.pretrained import load_pretrained
from carjax.ops import color, confidence, views
from carjax.training.optimizer import make_optimizer
from carjax.training.step import Trainer
from carjax.workflows.presets import preset_config
from data_pipelines.dataset import IGNORE
from experiments import card_voc, tdc_camvid, unimatch_voc

torch = pytest.importorskip("torch")

from benchmarks.peers import card as peer  # noqa: E402
from benchmarks.peers import color as peer_color  # noqa: E402
from benchmarks.peers import networks as peer_networks  # noqa: E402
from benchmarks.peers import step as peer_step  # noqa: E402
from benchmarks.peers import views as peer_views  # noqa: E402
from benchmarks.peers.sides import PEERS  # noqa: E402
from benchmarks.peers.weights import as_state_dict  # noqa: E402

CLASSES, CPU = 6, torch.device("cpu")
# So few cells that every class-balanced sample takes them all, which leaves nothing to chance.
SHAPE = (2, 33, 33)
# A random DPT is this sure of some pixels, and not of most.
THRESHOLD = 0.18


def tiny_unimatch_settings():
    config = unimatch_voc.get_config()
    config.model.update(backbone="dinov2_tiny", weights="none")
    config.train.update(steps=3, precision="float32", class_balance=0.5)
    config.optimizer.update(learning_rate=2e-4, head_multiplier=3.0)
    # The decay is 0, then 1/2, then this limit.
    config.self_training.teacher_decay = 0.55
    config.unimatch.threshold = THRESHOLD
    return Settings.of(config)


def tiny_settings(recipe, *, mix="classmix"):
    """`recipe` is `tdc`, `unimatch`, `card_tdc`, or a form of CARD's config."""
    if recipe == "unimatch":
        return tiny_unimatch_settings()
    if recipe == "card_tdc":
        # An odd patch, so that the grids do not line up, and as in `SHAPE` few cells.
        changes = {"model.backbone": "dinov2_tiny", "model.patch_size": 13, "data.clip_frames": 2}
        config = preset_config("best", "scenes", changes | UNFROZEN)
        # Batch norms cancel the last shift of the encoder, so Adam would move it by rounding errors alone.
        config.optimizer.update(name="sgd", learning_rate=3e-3, head_multiplier=2.0, helper_multiplier=3.0)
    else:
        config = tdc_camvid.get_config() if recipe == "tdc" else card_voc.get_config(recipe)
        config.model.backbone = "resnet_tiny"
    config.model.weights = "none"
    config.train.update(steps=4, supervised_steps=1, precision="float32")
    config.data.clip_frames = 3
    config.card.width = 16
    # Fast enough that a wrong schedule or average shows within three steps.
    config.optimizer.ramp_steps = min(config.optimizer.ramp_steps, 2)
    config.self_training.teacher_decay = 0.7
    config.tdc.update(ramp_steps=2, weight=1.0, initial_scale=3.0)
    config.self_training.mix = mix
    if mix == "none":
        config.data.color_jitter = 0.0
        config.self_training.paste_labeled = False
    return Settings.of(config)


def random_batch(settings, seed):
    rng, valid = np.random.default_rng(seed), np.ones(SHAPE, bool)
    valid[0, :, 28:] = False
    batch = {
        name: {"image": rng.integers(256, size=(*SHAPE, 3), dtype=np.uint8), "valid": valid}
        for name in (["labeled", "unlabeled"] if settings.train.labeled_weight else ["unlabeled"])
    }
    if "tdc" in settings.method:
        del batch["unlabeled"]
        shape = (SHAPE[0], settings.data.clip_frames, *SHAPE[1:])
        batch["clips"] = {"image": rng.integers(256, size=(*shape, 3)), "valid": np.ones(shape, bool)}
        # Padding that starts between a cell's corner and its centre, and a clip that is a frame short.
        batch["clips"]["valid"][0, :, :, 26:] = batch["clips"]["valid"][1, -1] = False
        for crops in batch.values():
            # Plain noise has the same average in every image, which leaves PSPNet's norms only rounding.
            tints = rng.random((*crops["image"].shape[:-3], 1, 1, 3))
            crops["image"] = (tints * crops["image"]).astype(np.uint8)
    if "labeled" in batch:
        # The last class is rare, so that the class weights differ.
        mask = rng.integers(4 * CLASSES - 3, size=SHAPE) // 4
        batch["labeled"]["mask"] = np.where(valid, mask, IGNORE).astype(np.uint8)
    return batch


def new_peer(settings, *, tuned=False):
    return PEERS[settings.method](settings, CLASSES, CPU, tuned=tuned)


def trained_networks(method):
    helpers = {name: getattr(method, name) for name in ("relation", "prototypes") if hasattr(method, name)}
    return {"segmenter": method.student} | helpers


def weights_of(method):
    return [x for network in trained_networks(method).values() for x in network.parameters()]


def peer_with_weights(settings, networks, *, tuned):
    with without_chance(settings.method):
        method = new_peer(settings, tuned=tuned)
    for name, network in trained_networks(method).items():
        network.load_state_dict(as_state_dict(networks.under(name), name))
    return peer_step.Trainer(method)


def assert_holds(network, variables, name):
    actual = network.state_dict()
    for key, expected in as_state_dict(variables, name).items():
        torch.testing.assert_close(actual[key], expected, rtol=1e-3, atol=1e-4, msg=f"{key}: {{}}".format)


def uniform(key, *shape):
    return torch.tensor(np.asarray(jax.random.uniform(key, shape)))


@contextmanager
def same_draws(method, name, module, peer_module, shape):
    """Both sides make each of a step's views from its own key."""
    ours, theirs = getattr(module, name), getattr(peer_module, name)
    user, seeds = (card_tdc, [2]) if method == "card_tdc" else (unimatch, [2, 3])
    our_keys, their_keys = (cycle(map(jax.random.key, seeds)) for _ in range(2))
    with (
        mock.patch.object(user, name, lambda _, x: ours(next(our_keys), x)),
        mock.patch.object(peer_module, name, lambda x: theirs(x, uniform(next(their_keys), *shape))),
    ):
        yield


@contextmanager
def without_chance(method):
    """No dropout, and the same strong views on both sides."""
    key = jax.random.key(0)
    draws, masks = uniform(key, 2, 5, 6, 1, 1, 1), np.array(views.complementary_masks(key, SHAPE[0], 64))
    images = 6 if method == "card_tdc" else SHAPE[0]
    assert peer_networks.DROPOUT == pspnet._DROPOUT
    with (
        mock.patch.object(pspnet, "_DROPOUT", 0.0),
        mock.patch.object(peer_networks, "DROPOUT", 0.0),
        mock.patch.object(tdc, "distort_colors", lambda _, images: color.distort_colors(key, images)),
        mock.patch.object(peer_color, "distort_colors", partial(peer_color.distort_colors, draws=draws)),
        same_draws(method, "strong_colors", color, peer_color, (3, 4, images, 1, 1, 1)),
        same_draws("unimatch", "unimatch_boxes", views, peer_views, (5, images, views._BOX_DRAWS)),
        mock.patch.object(unimatch, "complementary_masks", return_value=masks),
        mock.patch.object(peer_views, "complementary_masks", return_value=torch.tensor(masks)),
    ):
        yield


@pytest.fixture(
    scope="module",
    params=["", "paper", "tdc", "unimatch", "card_tdc"],
    ids=["card", "card_paper", "tdc", "unimatch", "card_tdc"],
)
def run(request):
    """Three steps of carjax: the settings, the first weights, the metrics and the last state."""
    settings = tiny_settings(request.param, mix="none")
    trainer = Trainer(
        METHODS[settings.method](settings, CLASSES), load_pretrained(settings.model, CLASSES)[0]
    )
    if SHAPE[0] % jax.device_count():
        pytest.skip("The batch does not divide among the devices")
    stage = trainer.method.stages()[-1]
    state, step, history = trainer.enter(stage, trainer.initial_state({})), trainer.step(stage), []
    networks = jax.tree.map(np.array, state.networks)
    with jax.default_matmul_precision("highest"), without_chance(settings.method):
        for seed in range(3):
            state, metrics = step(state, random_batch(settings, seed))
            history.append({name: float(value) for name, value in metrics.items()})
    return settings, networks, history, state


def peer_metrics(trainer, seed):
    settings = trainer.method.settings
    with without_chance(settings.method):
        return {name: float(value) for name, value in trainer.step(random_batch(settings, seed)).items()}


def test_parameter_counts_are_equal(run):
    settings, networks, _, _ = run
    count = sum(x.numel() for x in weights_of(new_peer(settings)))
    assert count == sum(x.size for x in networks.params.values())


def test_plain_peer_follows_carjax_step_by_step(run):
    settings, networks, history, state = run
    trainer = peer_with_weights(settings, networks, tuned=False)
    for seed, expected in enumerate(history):
        assert peer_metrics(trainer, seed) == pytest.approx(expected, abs=1e-3)
    if state.teacher:
        assert_holds(trainer.method.teacher, state.teacher, "segmenter")
    else:
        for name, network in trained_networks(trainer.method).items():
            assert_holds(network, state.networks.under(name), name)


def test_tuned_peer_differs_only_by_rounding(run):
    settings, networks, history, _ = run
    trainer = peer_with_weights(settings, networks, tuned=True)
    for seed, expected in enumerate(history):
        assert peer_metrics(trainer, seed)["loss"] == pytest.approx(expected["loss"], rel=0.05)


@pytest.mark.parametrize(
    ("recipe", "mix"),
    [("", "classmix"), ("tdc", "none"), ("unimatch", "none"), ("card_tdc", "classmix")],
)
@pytest.mark.parametrize("tuned", [False, True])
def test_every_weight_gets_a_gradient_through_the_strong_views(tuned, recipe, mix):
    settings = tiny_settings(recipe, mix=mix)
    method = new_peer(settings, tuned=tuned)
    trainer, weights, finite = peer_step.Trainer(method), weights_of(method), []
    for weight in weights:
        weight.register_hook(lambda grad: finite.append(bool(grad.isfinite().all())))
    trainer.step(random_batch(settings, 0))
    assert finite == [True] * len(weights)


@pytest.mark.parametrize(
    ("recipe", "groups"),
    [
        ("", ("optimizer", "self_training", "card")),
        ("tdc", ("optimizer", "tdc")),
        ("unimatch", ("unimatch",)),
    ],
)
def test_the_peer_reads_every_setting_of_the_recipe(recipe, groups, monkeypatch):
    """Watches a step: a search of the source would take any `.schedule` or `.weight` for the setting."""
    settings = tiny_settings(recipe)
    kinds = [type(getattr(settings, group)) for group in groups]
    unread = {(kind, field.name) for kind in kinds for field in dataclasses.fields(kind)}

    def read(group, name):
        unread.discard((type(group), name))
        return object.__getattribute__(group, name)

    for kind in kinds:
        monkeypatch.setattr(kind, "__getattribute__", read)
    peer_step.Trainer(new_peer(settings)).step(random_batch(settings, 0))
    assert not unread


@pytest.mark.parametrize("schedule", ["poly", "slow_start", "halfway"])
def test_each_group_has_carjax_s_rate_at_every_step(schedule):
    config, steps = tiny_settings("tdc").to_config(), 50
    config.train.update(steps=steps, supervised_steps=0)
    config.optimizer.update(schedule=schedule, ramp_steps=3, helper_multiplier=5.0, weight_decay=0.0)
    settings = Settings.of(config)
    trainer, optimizer = peer_step.Trainer(new_peer(settings)), make_optimizer(settings.optimizer, steps)
    paths = "segmenter/backbone/kernel", "segmenter/head/kernel", "prototypes/vectors", "prototypes/scales"
    ones = dict.fromkeys(paths, np.float32(1))
    state, update = optimizer.init(ones), jax.jit(optimizer.update)
    for step in range(steps):
        updates, state = update(ones, state, ones)
        momentum = sum(0.9**age for age in range(step + 1))
        rates = [-float(updates[path]) / momentum for path in paths]
        assert trainer.scheduler.get_last_lr() == pytest.approx(rates, rel=1e-4)
        trainer.optimizer.step()
        trainer.scheduler.step()


def test_the_tdc_peer_refuses_a_teacher():
    config = tiny_settings("tdc").to_config()
    config.tdc.teacher = True
    with pytest.raises(NotImplementedError, match=r"tdc\.teacher"):
        new_peer(Settings.of(config))


def test_sample_sizes_are_equal():
    assert (peer.BANK_SIZE, peer.SAMPLES_PER_STEP) == (confidence.BANK_SIZE, confidence.SAMPLES_PER_STEP)
    assert peer.PAIRED_PER_CLASS == card._PAIRED_PER_CLASS
    assert peer.NEW_VOTERS_PER_CLASS == card._NEW_VOTERS_PER_CLASS
