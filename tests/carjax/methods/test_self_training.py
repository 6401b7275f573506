from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from flax import nnx

from carjax import UserError
from carjax.methods.base import Context
from carjax.networks.segmenter import Segmentation
from carjax.ops.grid import Grid
from tests import plain


def context_of(student=None, teacher=None, **memory):
    return Context({"segmenter": student}, teacher, memory, np.int32(0), nnx.Rngs(0))


@pytest.mark.parametrize(("weight", "streams"), [(0.0, ("unlabeled",)), (0.5, ("labeled", "unlabeled"))])
def test_self_training_asks_for_labelled_crops_only_if_they_have_weight(make_method, weight, streams):
    stages = make_method({"train.labeled_weight": weight}).stages()
    assert [(stage.steps, stage.streams, stage.teacher_decay) for stage in stages] == [
        (4, ("labeled",), None),
        (6, streams, 0.999),
    ]


@pytest.mark.parametrize(("unbias", "labels"), [(0.0, [2, 2, 2]), (0.5, [0, 2, 2]), (1.0, [0, 0, 2])])
def test_unbiasing_takes_back_the_weight_of_a_rare_class(make_method, unbias, labels):
    """The rare class has nine times the weight, and two, five and ten times the probability."""
    method = make_method({"train.class_balance": 0.5, "self_training.unbias": unbias})
    logits = np.log(np.float32([[[[1, 1e-9, odds] for odds in (2, 5, 10)]]]))
    context = context_of(
        teacher=lambda images, train: Segmentation((), None, None, logits),
        class_counts=np.float32([81, 81, 1]),
    )
    assert method.ask_teacher(context, {"image": None, "valid": True})[1].ravel().tolist() == labels


@pytest.mark.parametrize("steps", [11, 0], ids=["warm-up longer than the run", "labels never used"])
def test_an_impossible_schedule_is_refused(make_method, steps):
    with pytest.raises(UserError, match=r"train\.supervised_steps"):
        make_method({"train.supervised_steps": steps}).stages()


@pytest.mark.parametrize(
    ("weighted", "balance", "both"),
    [(False, 0.0, True), (True, 0.0, True), (True, 0.5, True), (True, 0.5, False)],
)
def test_the_student_learns_masks_and_the_teachers_labels_but_no_padding(
    make_method, make_batch, weighted, balance, both
):
    changes = {
        "self_training.weighted_loss": weighted,
        "train.class_balance": balance,
        "self_training.balanced_loss": both,
    }
    method = make_method(changes | {"method": "self_training", "train.labeled_weight": 0.5})
    batch, earlier_counts = make_batch(), np.float32([9000, 0, 500])

    def student(images, **_):
        return SimpleNamespace(logits=images / 100)

    student.grid = Grid(stride=1)

    @jax.jit
    def loss_and_memory(batch, counts):
        context = context_of(
            student=student,
            teacher=lambda images, train: SimpleNamespace(pixel_logits=images / -100),
            class_counts=counts,
        )
        return method.self_training_loss(context, batch)[0], context.memory

    loss, memory = loss_and_memory(batch, earlier_counts)

    labeled, unlabeled = batch["labeled"], batch["unlabeled"]
    counts = earlier_counts + np.bincount(labeled["mask"].ravel())[:3]
    cross_entropy = partial(plain.cross_entropy, class_weights=counts**-balance)
    logits, labels = (
        unlabeled["image"] / 100,
        np.where(unlabeled["valid"], unlabeled["image"].argmin(-1), 255),
    )
    weights = plain.top_probability(logits) if weighted else 1
    expected = cross_entropy(logits, labels, weights, class_weights=counts ** (-balance * both))
    plain.assert_close(loss, expected + 0.5 * cross_entropy(labeled["image"] / 100, labeled["mask"]))
    np.testing.assert_array_equal(memory["class_counts"], counts)


@pytest.mark.parametrize(
    ("mix", "paste_labeled", "sources"),
    [
        ("none", False, {0}),
        ("classmix", False, {0, 1}),
        ("none", True, {0, 2}),
        ("classmix", True, {0, 1, 2}),
    ],
)
def test_mixing_moves_labels_with_their_pixels(make_method, mix, paste_labeled, sources):
    method = make_method({"self_training.mix": mix, "self_training.paste_labeled": paste_labeled})
    rng = np.random.default_rng(0)

    def crops(origins):
        """A pixel's colour spells out its label, its reliable label and where it comes from."""
        labels = rng.choice(np.uint8([0, 1, 2, 255]), (4, 12, 12))
        reliable = np.where((rng.random(labels.shape) < 0.5) | (origins == 2), labels, 255)
        return np.stack(np.broadcast_arrays(labels, reliable, origins), -1)

    unlabeled, labeled = crops(np.uint8([0, 1, 0, 1])[:, None, None]), crops(np.uint8(2))
    batch = {"unlabeled": {"image": unlabeled}, "labeled": {"image": labeled, "mask": labeled[..., 0]}}
    labels = np.int32(unlabeled[..., 0]), np.int32(unlabeled[..., 1])

    lessons = jax.device_get(jax.jit(lambda *inputs: method.lessons(context_of(), *inputs))(batch, *labels))

    np.testing.assert_array_equal(lessons["labeled"].images, labeled)
    assert set(lessons["unlabeled"].images[::2, ..., 2].ravel()) == sources
    for lesson in lessons.values():
        np.testing.assert_array_equal(lesson.labels, lesson.images[..., 0])
        np.testing.assert_array_equal(lesson.reliable_labels, lesson.images[..., 1])
