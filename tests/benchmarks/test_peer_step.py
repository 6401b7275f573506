"""The PyTorch peer does the work that carjax does."""

import dataclasses
import re
from pathlib import Path

import jax
import numpy as np
import pytest

from carjax.config import Settings
from carjax.methods import card
from carjax.networks.pretrained import load_pretrained
from carjax.networks.weight_import import pytorch_name
from carjax.ops import confidence
from carjax.training.step import Trainer
from data_pipelines.dataset import IGNORE
from experiments.card_voc import get_config

torch = pytest.importorskip("torch")

from benchmarks.peers import card as peer  # noqa: E402
from benchmarks.peers import step as peer_step  # noqa: E402

CLASSES, CPU = 6, torch.device("cpu")
# So few cells that every class-balanced sample takes them all, which leaves nothing to chance.
SHAPE = (2, 33, 33)
RENAMES = {
    r"segmenter/head/branches/(\d)/": r"head.\1.",
    r"relation/reduce/(\d)/conv/": r"levels.\1.reduce.",
    r"relation/reduce/(\d)/norm/": r"levels.\1.norm.",
    r"relation/attention/(\d)/project/": r"levels.\1.project.",
    r"relation/output/": "output.",
    r"kernel$|scale$": "weight",
    r"(mean|var)$": r"running_\1",
}


def tiny_settings(variant, *, mix):
    config = get_config(variant)
    config.model.update(backbone="resnet_tiny", weights="none")
    config.train.update(steps=4, supervised_steps=1, precision="float32")
    config.card.width = 16
    # Fast enough that a wrong schedule or average shows within three steps.
    config.optimizer.ramp_steps = min(config.optimizer.ramp_steps, 2)
    config.self_training.teacher_decay = 0.7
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
    if "labeled" in batch:
        # The last class is rare, so that the class weights differ.
        mask = rng.integers(4 * CLASSES - 3, size=SHAPE) // 4
        batch["labeled"]["mask"] = np.where(valid, mask, IGNORE).astype(np.uint8)
    return batch


def as_state_dict(variables, network):
    def rename(path):
        if path.startswith("segmenter/backbone/"):
            return "backbone." + pytorch_name(path.removeprefix("segmenter/"))
        for pattern, name in RENAMES.items():
            path = re.sub(pattern, name, path)
        return path

    tensors = {
        rename(f"{network}/{path}"): torch.tensor(np.asarray(x))
        for path, x in (variables.params | variables.stats).items()
    }
    return {name: x.permute(3, 2, 0, 1) if x.ndim == 4 else x for name, x in tensors.items()}


def peer_with_weights(settings, networks, *, tuned):
    method = peer.Card(settings, CLASSES, CPU, tuned=tuned)
    method.student.load_state_dict(as_state_dict(networks.under("segmenter"), "segmenter"))
    method.relation.load_state_dict(as_state_dict(networks.under("relation"), "relation"))
    return peer_step.Trainer(method)


@pytest.fixture(scope="module", params=["", "paper"], ids=["default", "paper"])
def run(request):
    """Three steps of carjax: the settings, the first weights, the metrics and the last teacher."""
    settings = tiny_settings(request.param, mix="none")
    trainer = Trainer(card.Card(settings, CLASSES), load_pretrained(settings.model, CLASSES)[0])
    if SHAPE[0] % jax.device_count():
        pytest.skip("The batch does not divide among the devices")
    stage = trainer.method.stages()[-1]
    state, step, history = trainer.enter(stage, trainer.initial_state({})), trainer.step(stage), []
    networks = jax.tree.map(np.array, state.networks)
    with jax.default_matmul_precision("highest"):
        for seed in range(3):
            state, metrics = step(state, random_batch(settings, seed))
            history.append({name: float(value) for name, value in metrics.items()})
    return settings, networks, history, state.teacher


def test_parameter_counts_are_equal(run):
    settings, networks, _, _ = run
    method = peer.Card(settings, CLASSES, CPU, tuned=False)
    count = sum(x.numel() for network in (method.student, method.relation) for x in network.parameters())
    assert count == sum(x.size for x in networks.params.values())


def test_plain_peer_follows_carjax_step_by_step(run):
    settings, networks, history, teacher = run
    trainer = peer_with_weights(settings, networks, tuned=False)
    for seed, expected in enumerate(history):
        metrics = {name: float(value) for name, value in trainer.step(random_batch(settings, seed)).items()}
        assert metrics == pytest.approx(expected, abs=1e-3)
    averaged = trainer.method.teacher.state_dict()
    for name, expected in as_state_dict(teacher, "segmenter").items():
        torch.testing.assert_close(averaged[name], expected, rtol=1e-3, atol=1e-4, msg=name)


def test_tuned_peer_differs_only_by_rounding(run):
    settings, networks, history, _ = run
    trainer = peer_with_weights(settings, networks, tuned=True)
    for seed, expected in enumerate(history):
        loss = float(trainer.step(random_batch(settings, seed))["loss"])
        assert loss == pytest.approx(expected["loss"], rel=0.05)


@pytest.mark.parametrize("mix", ["classmix", "cutmix"])
@pytest.mark.parametrize("tuned", [False, True])
def test_every_weight_gets_a_gradient_through_the_strong_views(tuned, mix):
    settings = tiny_settings("", mix=mix)
    method = peer.Card(settings, CLASSES, CPU, tuned=tuned)
    trainer, finite = peer_step.Trainer(method), []
    weights = [*method.student.parameters(), *method.relation.parameters()]
    for weight in weights:
        weight.register_hook(lambda grad: finite.append(bool(grad.isfinite().all())))
    trainer.step(random_batch(settings, 0))
    assert finite == [True] * len(weights)


def test_the_peer_reads_every_setting_of_the_recipe():
    source = "".join(path.read_text() for path in Path(peer.__file__).parent.glob("*.py"))
    settings = Settings()
    groups = settings.optimizer, settings.self_training, settings.card
    names = [field.name for group in groups for field in dataclasses.fields(group)]
    assert [name for name in names if not re.search(rf"\.{name}\b", source)] == []


def test_sample_sizes_are_equal():
    assert (peer.BANK_SIZE, peer.SAMPLES_PER_STEP) == (confidence.BANK_SIZE, confidence.SAMPLES_PER_STEP)
    assert peer.PAIRED_PER_CLASS == card._PAIRED_PER_CLASS
    assert peer.NEW_VOTERS_PER_CLASS == card._NEW_VOTERS_PER_CLASS
