import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from carjax.methods import unimatch
from carjax.methods.base import Context


def test_the_loss_matches_a_plain_version(make_trainer, make_state, make_context, make_batch, monkeypatch):
    changes = {"method": "unimatch", "train.labeled_weight": 1.0, "unimatch.threshold": 0.9}
    trainer, batch, seen = make_trainer(changes), make_batch(), {}
    box, segment = np.zeros(batch["unlabeled"]["valid"].shape, bool), Context.segment
    box[0, 5:20, 20:] = True

    def spy(context, images, perturb):
        output = segment(context, images, perturb)
        seen.update(
            images=images,
            logits=output.pixel_logits,
            factors=perturb(np.ones((6, 1, 1, 40), np.float32))[:, 0, 0],
        )
        return output

    def run(state):
        context = make_context(trainer, state)
        return (
            trainer.method.loss(context, batch)[0],
            seen,
            context.teacher.predict(batch["unlabeled"]["image"]),
        )

    monkeypatch.setattr(Context, "segment", spy)
    monkeypatch.setattr(unimatch, "unimatch_boxes", lambda *_: box)
    monkeypatch.setattr(unimatch, "strong_colors", lambda _, images: 255 - images)
    loss, found, teacher = jax.device_get(jax.jit(run)(make_state(trainer)))

    def mixed(x):
        return np.where(box.reshape(*box.shape, *[1] * (x.ndim - 3)), x[::-1], x)

    def losses(rows, labels):
        return -np.take_along_axis(
            log_softmax(np.float64(found["logits"][rows::3]), -1), labels[..., None], -1
        )[..., 0]

    sure = mixed(log_softmax(teacher, -1).max(-1) >= np.log(0.9))
    valid, masks = mixed(batch["unlabeled"]["valid"]), batch["labeled"]["mask"]
    assert 0.05 < sure.mean() < 0.95
    strong = [np.mean((losses(view, mixed(teacher.argmax(-1))) * sure)[valid]) for view in (0, 1)]
    assert loss == pytest.approx((losses(2, masks % 3)[masks < 3].mean() + np.mean(strong)) / 2, rel=1e-5)
    np.testing.assert_array_equal(found["images"][1::3], mixed(255 - batch["unlabeled"]["image"]))
    np.testing.assert_array_equal(found["factors"][0::3] + found["factors"][1::3], 2)
    assert set(found["factors"][0::3].ravel()) == {0, 1, 2}
    np.testing.assert_array_equal(found["factors"][2::3], 1)


def test_the_teacher_starts_as_a_plain_mean(make_method):
    decay = (
        make_method({"method": "unimatch", "self_training.teacher_decay": 0.996}).stages()[-1].teacher_decay
    )
    np.testing.assert_allclose([decay(step) for step in (0, 1, 9, 1000)], [0, 0.5, 0.9, 0.996])
