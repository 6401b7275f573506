import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from carjax.ops.prototypes import prototype_loss
from tests import reference

REFERENCE = dict(reference.outputs("tdc_loss"))
NAMES = ("weak", "strong", "global_prototypes", "eta_global", "eta_context")
INPUTS = {name: REFERENCE[name].astype(np.float32) for name in NAMES}
LABELS = REFERENCE["pseudo_labels"]


def loss(inputs, labels=LABELS, **options):
    weak, strong, *rest = (inputs[name] for name in NAMES)
    rows = (x.reshape(*x.shape[:2], -1, *x.shape[4:]) for x in (weak, strong, labels))
    return prototype_loss(*rows, *rest, **options)


@pytest.mark.parametrize(("neighbours", "name"), [((-1,), "forward"), ((1,), "backward"), ((-1, 1), "loss")])
def test_the_loss_matches_the_authors_code(neighbours, name):
    assert loss(INPUTS, neighbours=neighbours) == pytest.approx(REFERENCE[name], rel=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_each_gradient_matches_the_authors_code(name):
    expected = REFERENCE[f"grad_{name}"]
    np.testing.assert_allclose(jax.grad(loss)(INPUTS)[name], expected, atol=2e-5 * np.abs(expected).max())


def test_without_neighbours_it_is_cross_entropy_on_global_cosines():
    features, prototypes = (
        x / np.linalg.norm(x, axis=-1, keepdims=True)
        for x in (REFERENCE["strong"], REFERENCE["global_prototypes"])
    )
    log_p = log_softmax(REFERENCE["eta_global"] * features @ prototypes.T, -1)
    expected = -np.take_along_axis(log_p, LABELS[..., None], -1).mean((0, 2, 3)).sum()
    assert loss(INPUTS, neighbours=()) == pytest.approx(expected, rel=1e-5)


def test_a_padded_frame_is_no_neighbour_and_adds_nothing():
    labels = LABELS.copy()
    labels[:, -1] = 255
    shorter = INPUTS | {name: INPUTS[name][:, :-1] for name in ("weak", "strong")}
    assert loss(INPUTS, labels) == pytest.approx(float(loss(shorter, LABELS[:, :-1])), rel=1e-5)


def test_a_batch_of_padding_gives_zero_loss_and_gradients():
    value, gradients = jax.value_and_grad(loss)(INPUTS, np.full_like(LABELS, 255))
    assert value == 0
    assert all(np.all(gradient == 0) for gradient in gradients.values())


def test_mixed_targets_and_class_weights_match_a_plain_version():
    rng, classes = np.random.default_rng(0), len(INPUTS["global_prototypes"])
    weak, strong = (
        REFERENCE[name].reshape(*LABELS.shape[:2], -1, REFERENCE[name].shape[-1])
        for name in ("weak", "strong")
    )
    labels = LABELS.reshape(weak.shape[:3])
    targets, weights = rng.choice([*range(classes), 255], labels.shape), rng.uniform(1, 3, classes)
    vectors, scales = REFERENCE["global_prototypes"], (REFERENCE["eta_global"], REFERENCE["eta_context"])

    def unit(x):
        return x / np.linalg.norm(x, axis=-1, keepdims=True)

    expected = 0
    for clip, frame in np.ndindex(labels.shape[:2]):
        present = np.unique(labels[clip, frame - 1]) if frame else []
        means = [weak[clip, frame - 1][labels[clip, frame - 1] == k].mean(0) for k in present]
        prototypes = np.array([*(scales[0] * unit(vectors)), *(scales[1] * unit(mean) for mean in means)])
        kept = targets[clip, frame] < classes
        own = targets[clip, frame][kept]
        p = np.exp(log_softmax(unit(strong[clip, frame][kept]) @ prototypes.T, -1))
        p = np.sum(p * (own[:, None] == [*range(classes), *present]), -1) + 1e-6 * bool(frame)
        expected += np.average(-np.log(p), weights=weights[own]) / len(labels)
    result = prototype_loss(
        weak, strong, labels, vectors, *scales, neighbours=(-1,), targets=targets, class_weights=weights
    )
    assert result == pytest.approx(expected, rel=1e-5)
