import jax
import jax.numpy as jnp
import numpy as np
import pytest

from carjax.ops import vote as voting
from carjax.ops.blocks import BLOCK_ROWS
from carjax.ops.grid import Grid
from tests import plain

vote = jax.jit(voting.vote, static_argnames=("temperature", "balance"))
correct_labels = jax.jit(voting.correct_labels)

both_votes = pytest.mark.parametrize(
    "options", [{}, {"temperature": 0.1, "balance": 0.5}], ids=["printed", "balanced"]
)


@pytest.fixture
def election(normal, rng):
    def make(images=2, pixels=2 * BLOCK_ROWS + 3, voters=20, width=4, classes=3, dtype=np.float32):
        probabilities = np.float32(plain.softmax(2 * normal(images, voters, classes)))
        may_vote = rng.random((images, voters)) < 0.6
        may_vote[:, 0] = True
        embeddings = (normal(images, count, width).astype(dtype) for count in (pixels, voters))
        return *embeddings, probabilities, may_vote

    return make


@both_votes
def test_votes_follow_equations_10_and_11(election, options):
    inputs = election()
    plain.assert_close(vote(*inputs, **options), plain.votes(*inputs, **options))


@both_votes
def test_an_image_without_voters_gets_no_votes(election, options):
    *inputs, may_vote = election()
    may_vote[0] = False
    votes = np.asarray(vote(*inputs, may_vote, **options))
    np.testing.assert_array_equal(votes[0], 0)
    plain.assert_close(votes, plain.votes(*inputs, may_vote, **options))


@both_votes
def test_empty_slots_among_the_voters_change_nothing(election, options):
    embeddings, voters, probabilities, may_vote = election()
    expected = plain.votes(embeddings, voters, probabilities, may_vote, **options)
    voters[~may_vote] = probabilities[~may_vote] = 0
    plain.assert_close(vote(embeddings, voters, probabilities, may_vote, **options), expected)


@pytest.mark.parametrize(("balance", "winner"), [(0.0, 1), (1.0, 0)])
def test_eight_opposite_voters_outvote_an_identical_one_unless_balanced(balance, winner):
    pixel = np.float32([[[1, 0]]])
    voters, probabilities = np.float32([[[1, 0]] + 8 * [[-1, 0]]]), np.float32([[[1, 0]] + 8 * [[0, 1]]])
    votes = vote(pixel, voters, probabilities, np.ones((1, 9), bool), balance=balance)
    assert np.argmax(votes) == winner


@pytest.mark.parametrize(
    "sizes",
    [{}, {"images": 1}, {"pixels": 1}, {"images": 1, "pixels": 1, "voters": 1}, {"width": 1, "classes": 1}],
    ids=str,
)
def test_bfloat16_runs_at_any_shape(election, sizes):
    inputs = election(**sizes, dtype=jnp.bfloat16)
    plain.assert_close(vote(*inputs, balance=0.5), plain.votes(*inputs, balance=0.5), 0.01)


def test_only_noisy_labels_are_corrected_as_in_equation_12(normal, rng):
    probabilities, votes = np.float32(plain.softmax(normal(2, 2, 50, 4)))
    noisy = rng.random((2, 50)) < 0.5
    expected = plain.corrected_labels(probabilities, votes, noisy)
    assert (expected != probabilities.argmax(-1)).any()
    np.testing.assert_array_equal(correct_labels(probabilities, votes, noisy), expected)


@pytest.mark.parametrize("keep_borders", [False, True])
def test_a_coarse_vote_corrects_a_region_but_need_not_move_a_border(keep_borders):
    labels = np.zeros((1, 8, 96), np.int32)
    labels[..., 21:48], labels[..., 66:78] = 1, 1
    # The cells put the first object's border 5 pixels further left, and deny the second object.
    cells = np.int32([[[0, 0, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0]]])
    votes = voting.pixel_votes(2 * np.eye(2)[cells], Grid(8, 3.5), labels, keep_borders=keep_borders)
    corrected = correct_labels(0.1 + 0.8 * np.eye(2)[labels], votes, np.ones(labels.shape, bool))
    assert list(np.flatnonzero(corrected[0, 0])) == list(range(21 if keep_borders else 18, 48))
