"""The whole losses of IFR, CPS, CCT and CAC against plain float64 ones, on given outputs of the networks.

A plain loss takes the outputs twice: `x`, and `fixed` for wherever the method passes no gradient. Its
finite differences in `x` alone therefore pin where gradients stop.
"""

from itertools import product
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from carjax.methods import cac, cct
from carjax.networks.auxiliary import AuxiliaryDecoders
from carjax.networks.segmenter import Segmentation
from carjax.ops.grid import Grid
from carjax.ops.normalization import unit_vectors
from tests import plain

CLASSES, WIDTH, SHAPE = 3, 4, (3, 4)
VALID = np.broadcast_to(np.arange(3)[:, None] < [[[3]], [[2]]], (2, *SHAPE))
MASK = np.where(VALID, np.random.default_rng(1).integers(CLASSES, size=VALID.shape), 255)
STILLS = {"image": np.zeros((2, *SHAPE, 3)), "valid": VALID}
BATCH = {"labeled": STILLS | {"mask": MASK}, "unlabeled": STILLS}


def drawn(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=shape) for name, shape in shapes.items()}


def given(outputs, *, grid, step, classifier=None, **networks):
    """A context whose passes return `outputs`, each a pair of features and logits, in turn."""
    passes = (Segmentation((), features, logits, logits) for features, logits in outputs)
    return SimpleNamespace(
        segment=lambda *_, **__: next(passes),
        classify=lambda features: features @ classifier,
        student=SimpleNamespace(grid=grid),
        networks=networks,
        memory={"class_counts": jnp.zeros(CLASSES)},
        step=step,
        rngs=nnx.Rngs(0),
    )


def assert_same_value_and_gradients(loss, plain_loss, x):
    value, grads = jax.jit(jax.value_and_grad(loss))(x)
    plain.assert_close(value, plain_loss(x, x))
    for name in x:
        expected = plain.gradient(lambda own, name=name: plain_loss(x | {name: own}, x), x[name])
        plain.assert_close(grads[name], expected, 1e-4)
    return grads


def labels_of(logits, valid=VALID):
    return np.where(valid, logits.argmax(-1), 255)


def test_cps(make_method):
    method = make_method({"method": "cps", "train.labeled_weight": 0.5})

    def loss(x):
        return method.loss(given([(None, x["own"]), (None, x["peer"])], grid=None, step=0), BATCH)[0]

    def plain_loss(x, fixed):
        return sum(
            0.5 * plain.cross_entropy(x[own][::2], MASK)
            + 1.5 * plain.cross_entropy(x[own], labels_of(fixed[other], VALID.repeat(2, 0)))
            for own, other in (("own", "peer"), ("peer", "own"))
        )

    assert_same_value_and_gradients(
        loss, plain_loss, drawn(own=(4, *SHAPE, CLASSES), peer=(4, *SHAPE, CLASSES))
    )


def test_cps_weights_no_class_among_pseudo_labels(make_method):
    outputs = [(None, logits) for logits in drawn(both=(2, 4, *SHAPE, CLASSES))["both"]]
    even, balanced = (
        make_method(
            {"method": "cps", "train.class_balance": power, "self_training.balanced_loss": True}
        ).loss(given(outputs, grid=None, step=0), BATCH)[1]
        for power in (0.0, 1.0)
    )
    assert even["supervised_loss"] != balanced["supervised_loss"]
    assert even["unlabeled_loss"] == balanced["unlabeled_loss"]


def test_cps_with_cutmix(make_method, monkeypatch):
    method, box = make_method({"method": "cps", "train.labeled_weight": 1.0}), VALID & (np.arange(4) < 2)
    monkeypatch.setattr("carjax.methods.cps.random_boxes", lambda *_: box)

    def loss(x):
        outputs = [(None, logits) for logits in (*x["whole"], *x["mixed"])]
        return method.cutmix_loss(given(outputs, grid=None, step=0), BATCH)[0]

    def plain_loss(x, fixed):
        labels = [np.where(box, whole[::-1], whole) for whole in map(labels_of, fixed["whole"])]
        return sum(
            plain.cross_entropy(logits[::2], MASK) + 1.5 * plain.cross_entropy(logits[1::2], others)
            for logits, others in zip(x["mixed"], labels[::-1], strict=True)
        )

    x = drawn(whole=(2, 2, *SHAPE, CLASSES), mixed=(2, 4, *SHAPE, CLASSES))
    assert not assert_same_value_and_gradients(loss, plain_loss, x)["whole"].any()


def test_ifr(make_method):
    method = make_method({"method": "ifr", "train.labeled_weight": 1.0, "ifr.unlabeled_weight": 0.02})
    frames = {"image": np.zeros((2, 2, *SHAPE, 3))}
    batch = {
        "labeled_clips": frames | {"valid": VALID, "mask": MASK},
        "clips": frames | {"valid": np.stack([VALID, VALID], 1)},
    }

    def loss(x):
        context = given([(x["features"], x["logits"])], grid=Grid(1), step=3000, classifier=x["classifier"])
        return method.loss(context, batch)[0]

    def rebuilt_loss(x, fixed, first, source, labels):
        logits = []
        for image in range(2):
            features, row = x["features"][6 * image :], 6 * image + first + 1
            own = labels_of(fixed["logits"][row], VALID[image])
            means = np.array([features[source][own == k].mean(0) for k in set(own.flat) - {255}])
            logits.append(
                plain.softmax(plain.cosines(features[first], means) / 0.5) @ means @ x["classifier"]
            )
        return plain.cross_entropy(np.array(logits) / 0.01, labels) * np.mean(labels != 255)

    def plain_loss(x, fixed):
        pseudo = labels_of(fixed["logits"][3::6])
        terms = (0, 1, MASK, 1e-2), (0, 2, MASK, 1e-3), (3, 4, pseudo, 2e-2), (3, 5, pseudo, 2e-3)
        rebuilt = sum(weight * rebuilt_loss(x, fixed, *term) for *term, weight in terms)
        return plain.cross_entropy(x["logits"][::6], MASK) + np.exp(-5 / 16) * rebuilt

    x = drawn(features=(12, *SHAPE, WIDTH), logits=(12, *SHAPE, CLASSES), classifier=(WIDTH, CLASSES))
    grads = assert_same_value_and_gradients(loss, plain_loss, x | {"classifier": x["classifier"] / 10})
    assert grads["features"].any((1, 2, 3)).all()


def test_cct(make_method, monkeypatch):
    method, grid = (
        make_method({"method": "cct", "train.labeled_weight": 1.0, "train.steps": 44}),
        Grid(2, 0.5),
    )
    factors = np.repeat(np.arange(1, 8) / 4, [6, 6, 6, 2, 2, 2, 6])
    scalings = [lambda _, x, factor=factor: factor * x for factor in np.unique(factors).tolist()]
    monkeypatch.setattr(cct.Cct, "perturbations", lambda *_: scalings)
    decoders = AuxiliaryDecoders(30, WIDTH, grid, CLASSES, rngs=nnx.Rngs(0))
    projections, kernels, _ = map(plain.float64, decoders.weights)
    valid = VALID.repeat(2, 1).repeat(2, 2)
    batch = BATCH | {"unlabeled": {"image": np.zeros((*valid.shape, 3)), "valid": valid}}

    def loss(x):
        own = SimpleNamespace(
            grid=decoders.grid, weights=(*decoders.weights[:2], jnp.tile(x["biases"], (30, 1, 1)))
        )
        outputs = [(None, x["labeled"]), (x["features"], x["logits"])]
        return method.loss(given(outputs, grid=grid, step=2, decoders=own), batch)[0]

    def plain_loss(x, fixed):
        target, errors = plain.softmax(jax.image.resize(fixed["logits"], (2, 6, 8, CLASSES), "bilinear")), []
        for factor, projection, [kernel] in zip(factors, projections, kernels, strict=True):
            parts, logits = (
                np.maximum(factor * x["features"] @ projection @ kernel + x["biases"], 0),
                0 * target,
            )
            for part, (row, column) in zip(np.split(parts, 4, -1), product((0, 1), repeat=2), strict=True):
                logits[:, row::2, column::2] = part
            errors.append(((plain.softmax(logits) - target) ** 2)[valid].mean())
        return plain.cross_entropy(x["labeled"], MASK) + 30 * np.exp(-5 / 4) * np.mean(errors)

    maps = dict.fromkeys(("labeled", "logits"), (2, *SHAPE, CLASSES))
    grads = assert_same_value_and_gradients(
        loss, plain_loss, drawn(**maps, features=(2, *SHAPE, WIDTH), biases=12)
    )
    assert not grads["logits"].any()


@pytest.mark.parametrize(("step", "weight"), [(6, 0.1), (5, 0.0)])
def test_cac(make_method, step, weight):
    method, grid = (
        make_method({"method": "cac", "train.labeled_weight": 1.0, "train.steps": 160}),
        Grid(8, 3.5),
    )
    # For each crop, the picture's cell that each of its rows and columns shows. The last is mirrored.
    places = [
        ((0, 1, 2), (0, 1, 2, 3)),
        ((1, 2, 3), (1, 2, 3, 4)),
        ((0, 1, 2), (2, 3, 4, 5)),
        ((0, 1, 2), (3, 2, 1, 0)),
    ]
    placement = np.float32([[(8 * a + 7 * (a > b), b - a) for a, b, *_ in crop] for crop in places])
    cells_valid = VALID.repeat(2, 0)
    valid = cells_valid.repeat(8, 1).repeat(8, 2).reshape(2, 2, 24, 32)
    overlaps = {
        "image": np.zeros((*valid.shape, 3)),
        "valid": valid,
        "placement": placement.reshape(2, 2, 2, 2),
    }

    def loss(x):
        def projector(features):
            return unit_vectors(features)

        projector.grid, outputs = grid, [(None, x["labeled"]), (x["features"], 3 * x["logits"])]
        context = given(outputs, grid=grid, step=step, projector=projector)
        return method.loss(context, {"labeled": BATCH["labeled"], "overlaps": overlaps})[0]

    def plain_loss(x, fixed):
        labels, confidence = fixed["logits"].argmax(-1), plain.top_probability(3 * fixed["logits"])
        directions = [], []
        for crop, row, column in np.argwhere(cells_valid):
            spot, (rows, columns) = (places[crop][0][row], places[crop][1][column]), places[crop ^ 1]
            if spot[0] in rows and spot[1] in columns:
                here, there = (crop, row, column), (crop ^ 1, rows.index(spot[0]), columns.index(spot[1]))
                if cells_valid[there] and confidence[there] > max(0.75, confidence[here]):
                    others = [
                        fixed["features"][there],
                        *fixed["features"][cells_valid & (labels != labels[here])],
                    ]
                    cosines = plain.cosines(x["features"][here][None], others)[0]
                    directions[crop % 2].append(-np.log(plain.softmax(cosines / 0.1)[0]))
        assert all(directions)
        return plain.cross_entropy(x["labeled"], MASK) + weight * sum(map(np.mean, directions))

    x = drawn(logits=(4, *SHAPE, CLASSES), labeled=(2, *SHAPE, CLASSES), features=(4, *SHAPE, WIDTH))
    assert not assert_same_value_and_gradients(loss, plain_loss, x)["logits"].any()


def test_cac_pools_a_finer_map_to_stride_8():
    grid, cells = Grid(4, 1.5), np.random.default_rng(0).normal(size=(1, 4, 6, 2))
    pooled = grid.resample(jnp.asarray(cells), cac.Projector(2, grid, rngs=nnx.Rngs(0)).grid, (2, 3))
    plain.assert_close(pooled, cells.reshape(1, 2, 2, 3, 2, 2).mean((2, 4)))
