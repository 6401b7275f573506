"""The video models against plain versions, with the networks inside them taken as given."""

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from carjax.methods.propagation import PROPAGATIONS
from carjax.networks.propagation import QUARTER, VideoArchitecture
from carjax.networks.segmenter import Architecture
from carjax.ops.warp import warp
from carjax.training.step import Trainer

RNG = np.random.default_rng(0)
CLIPS = {
    "image": RNG.integers(256, size=(2, 3, 24, 32, 3), dtype=np.uint8),
    "flow": np.float32(RNG.uniform(-2, 2, (2, 2, 6, 8, 2))),
    "mask": RNG.choice(np.uint8([0, 1, 2, 255]), (2, 24, 32)),
    "valid": np.ones((2, 24, 32), bool),
}


@pytest.fixture
def run(make_method, make_state, make_context):
    """The losses of a model's stages on `CLIPS`, and what `parts` makes of its network."""

    def run(kind, parts, frames=3):
        method, tiny = PROPAGATIONS[kind](make_method().settings, 3), Architecture("resnet_tiny", 3)
        trainer = Trainer(method, VideoArchitecture(kind, tiny, tiny if kind == "accel" else None, "dis", 3))
        clips = CLIPS | {"image": CLIPS["image"][:, :frames], "flow": CLIPS["flow"][:, : frames - 1]}

        def both(state):
            losses = [
                stage.loss(make_context(trainer, state), {"histories": clips})[0] for stage in method.stages()
            ]
            return losses, parts(make_context(trainer, state).student)

        return jax.device_get(jax.jit(both)(make_state(trainer)))

    return run


def cells(segmenter, frame):
    return segmenter.grid.resample(segmenter(CLIPS["image"][:, frame], train=False).logits, QUARTER, (6, 8))


def pixels(x):
    return np.float64(QUARTER.upsample(np.float32(x), (24, 32)))


def cross_entropy(logits, labels, weights=1):
    losses = -np.take_along_axis(log_softmax(logits, -1), labels[..., None] % 3, -1) * weights
    return losses[labels < 3].mean()


def test_dff_warps_once_and_scales(run):
    [loss], (key, kernel) = run("dff", lambda net: (cells(net.key, 0), net.scale.kernel[0, 0]), frames=2)
    flow = CLIPS["flow"][:, 0]
    assert loss == pytest.approx(
        cross_entropy(pixels(warp(key, flow) * (1 + np.abs(flow) @ kernel)), CLIPS["mask"]), rel=1e-4
    )


def test_accel_warps_hop_by_hop_and_fuses_the_last_frame(run):
    [loss], (key, update, kernel, bias) = run(
        "accel",
        lambda net: (cells(net.key, 0), cells(net.update, 2), net.fuse.kernel[0, 0], net.fuse.bias[...]),
    )
    warped = warp(warp(key, CLIPS["flow"][:, 0]), CLIPS["flow"][:, 1])
    assert loss == pytest.approx(
        cross_entropy(pixels(np.concatenate([warped, update], -1) @ kernel + bias), CLIPS["mask"]), rel=1e-4
    )


def test_davss_has_the_authors_two_losses(run):
    def parts(net):
        images = [net.key.preprocess(CLIPS["image"][:, frame]) for frame in range(3)]
        # A bilinear sample at the centre of each cell.
        small = [
            (x[:, 1::4, 1::4] + x[:, 1::4, 2::4] + x[:, 2::4, 1::4] + x[:, 2::4, 2::4]) / 4 for x in images
        ]
        logits, picture, hops = cells(net.key, 0), small[0], []
        for frame in (1, 2):
            logits, picture = (warp(x, CLIPS["flow"][:, frame - 1]) for x in (logits, picture))
            hops.append([logits, cells(net.key, frame), net.correction(images[frame], train=True)])
            hops[-1] += [net.distortion(picture, small[frame], train=False), picture, small[frame]]
        return [[*hop[:4], net.distortion(*hop[4:], train=True)] for hop in hops]

    losses, hops = run("davss", parts)
    first, unweighted, weighted = [], [], []
    for hop, truth in zip(hops, (None, CLIPS["mask"]), strict=True):
        warped, own, correction, m, learning = map(pixels, hop)
        wrong = (warped.argmax(-1) != own.argmax(-1))[..., None]
        first.append(-np.log(np.maximum(np.where(wrong, learning, 1 - learning), 1e-6)).mean())
        labels = own.argmax(-1) if truth is None else truth
        unweighted += [
            cross_entropy(warped, labels),
            cross_entropy(warped * (1 - m) + correction * m, labels),
        ]
        weighted.append(cross_entropy(correction, labels, m))
    assert losses == pytest.approx([np.mean(first), np.mean(unweighted) + np.mean(weighted)], rel=1e-3)
