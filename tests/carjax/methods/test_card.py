"""CARD's losses against the plain equations, given what the networks put out."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from tests import plain

IGNORE = 255
CELLS = np.s_[:, ::8, ::8]
"""The pixels of a crop on which the feature map's cells are centred."""


def rows(maps):
    return maps.reshape(len(maps), -1, *maps.shape[3:])


def queue_contents(queues):
    return [values[:count] for values, count in zip(*queues, strict=True)]


class Recorder:
    """Calls a network, and keeps what it returns under `name`."""

    def __init__(self, network, name, outputs):
        self.network, self.name, self.outputs = network, name, outputs
        self.grid = network.grid

    def __call__(self, inputs, *, train, **options):
        output = self.outputs[self.name, train] = self.network(inputs, train=train, **options)
        return output


@pytest.fixture(scope="module")
def observe(make_context):
    """Compiles a stage's loss into a function that also returns the networks' outputs and the memory."""

    def compile_loss(trainer, stage):
        @jax.jit
        def run(state, batch):
            context, outputs = make_context(trainer, state), {}
            context.teacher = Recorder(context.teacher, "teacher", outputs)
            context.networks = {name: Recorder(net, name, outputs) for name, net in context.networks.items()}
            loss, metrics = stage.loss(context, {stream: batch[stream] for stream in stage.streams})
            return {"loss": loss, "metrics": metrics, "outputs": outputs, "memory": context.memory}

        return lambda state, batch: SimpleNamespace(**jax.device_get(run(state, batch)))

    return compile_loss


def plain_denoising(outputs, valid, old_banks, low, vote):
    """Eq. 5 and 8 to 12: the teacher's labels, the corrected ones, those in Q, and the banks."""
    p = plain.softmax(plain.resize(outputs["teacher", False].logits, valid.shape[1:]))
    confidence, labels = p.max(-1), np.where(valid, p.argmax(-1), IGNORE)
    banks = [np.append(old, confidence[CELLS][labels[CELLS] == k]) for k, old in enumerate(old_banks)]
    noisy, reliable = plain.noisy_and_reliable(banks, confidence, labels, low)
    votes = vote(rows(outputs["relation", False]), rows(p[CELLS]), rows(reliable[CELLS]))
    votes = plain.resize(votes.reshape(p[CELLS].shape), valid.shape[1:])
    corrected = np.where(valid, plain.corrected_labels(p, votes, noisy), IGNORE)
    return labels, corrected, np.where(reliable, labels, IGNORE), banks


def weighted_cross_entropy(logits, labels):
    logits = plain.resize(logits, labels.shape[1:])
    return plain.cross_entropy(logits, labels, plain.top_probability(logits))


def test_the_papers_warm_up_loss_is_equation_14(make_trainer, make_state, make_batch, observe):
    trainer, batch = make_trainer(), make_batch()
    seen = observe(trainer, trainer.method.stages()[0])(make_state(trainer), batch)
    mask = batch["labeled"]["mask"]
    segmentation = plain.cross_entropy(plain.resize(seen.outputs["segmenter", True].logits, (33, 33)), mask)
    relation = plain.relation_loss(rows(seen.outputs["relation", True]), rows(mask[CELLS]), classes=3)
    plain.assert_close(seen.loss, segmentation + relation)


def test_the_papers_self_training_loss_is_equation_17(make_trainer, make_state, make_batch, observe):
    trainer, batch = make_trainer(), make_batch()
    run, state = observe(trainer, trainer.method.stages()[1]), make_state(trainer)
    crops, banks = batch["unlabeled"], [[], [], []]
    for t in range(1, 7):
        crops["image"] = np.roll(crops["image"], 5, axis=(1, 2))
        seen = run(state._replace(step=np.int32(t - 1)), batch)
        state = state._replace(memory=seen.memory)

        low = plain.curriculum(t, total=6, b=60)
        labels, corrected, reliable, banks = plain_denoising(
            seen.outputs, crops["valid"], banks, low, lambda f, p, q: plain.votes(f, f, p, q)
        )
        segmentation = weighted_cross_entropy(seen.outputs["segmenter", True].logits, corrected)
        relation = plain.relation_loss(rows(seen.outputs["relation", True]), rows(reliable[CELLS]), classes=3)

        assert (corrected != labels).any()
        plain.assert_close(seen.loss, segmentation + relation)
        plain.assert_close(seen.metrics["corrected_share"], np.mean(corrected != labels))
        for bank, expected in zip(queue_contents(seen.memory["confidences"]), banks, strict=True):
            np.testing.assert_allclose(np.sort(bank), np.sort(expected), atol=1e-5)


@pytest.fixture(scope="module")
def two_steps(make_trainer, make_state, make_batch, observe):
    """A batch, and two passes of CARD with its extensions: the first stores the voters of the second."""
    unmixed = {"self_training.mix": "none", "self_training.paste_labeled": False}
    trainer, batch = make_trainer(unmixed | {"train.class_balance": 0.0}, extended=True), make_batch()
    # Class 2 is left to the pseudo labels.
    batch["labeled"]["mask"][batch["labeled"]["mask"] == 2] = IGNORE
    run, state = observe(trainer, trainer.method.stages()[1]), make_state(trainer)
    first = run(state, batch)
    batch["unlabeled"]["image"] = np.roll(batch["unlabeled"]["image"], 5, axis=(1, 2))
    return batch, first, run(state._replace(memory=first.memory), batch)


def test_voters_are_embeddings_of_labelled_cells_of_their_class(two_steps):
    batch, first, _ = two_steps
    embeddings, mask = first.outputs["relation", True][::2], batch["labeled"]["mask"][CELLS]
    queues = queue_contents(first.memory["voters"])
    assert [len(voters) > 0 for voters in queues] == [True, True, False]
    for k, voters in enumerate(queues):
        assert set(map(tuple, voters)) <= set(map(tuple, embeddings[mask == k]))


def test_the_losses_use_the_balanced_vote_and_pairs_across_the_batch(two_steps):
    batch, first, seen = two_steps
    queues = queue_contents(first.memory["voters"])
    stored = np.concatenate(queues)
    answers = plain.one_hot(np.repeat(range(3), [len(voters) for voters in queues]), 3)

    def vote(f, p, q):
        pairs = (f, stored), (p, answers), (q, np.ones(len(stored), bool))
        voters = (np.concatenate([own, [shared] * len(own)], 1) for own, shared in pairs)
        return 2 * plain.votes(f, *voters, temperature=0.1, balance=0.5)

    banks, valid = queue_contents(first.memory["confidences"]), batch["unlabeled"]["valid"]
    labels, corrected, reliable, _ = plain_denoising(seen.outputs, valid, banks, 60, vote)
    logits, mask = seen.outputs["segmenter", True].logits, batch["labeled"]["mask"]
    # No class has so many cells here that the sample leaves one out.
    embeddings = seen.outputs["relation", True].reshape(1, -1, 8)
    cell_labels = np.stack([mask[CELLS], reliable[CELLS]], 1).reshape(1, -1)
    expected = (
        0.5 * plain.cross_entropy(plain.resize(logits[::2], (33, 33)), mask)
        + weighted_cross_entropy(logits[1::2], corrected)
        + plain.relation_loss(embeddings, cell_labels, classes=3, scale=10, margin=0.5)
    )
    assert (corrected != labels).any()
    plain.assert_close(seen.loss, expected)
