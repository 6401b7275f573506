"""The rows of the paper's Table 3, and the thresholds of its Figure 6, are reachable by settings."""

import jax
import pytest

CARD = {"unlabeled_loss", "relation_loss", "corrected_share"}
ROWS = {
    "labels only": ({"method": "supervised"}, {"supervised_loss"}),
    "self-training": ({"method": "self_training", "self_training.weighted_loss": False}, {"unlabeled_loss"}),
    "weighted loss": ({"method": "self_training", "self_training.weighted_loss": True}, {"unlabeled_loss"}),
    "encoder relations": ({"card.relation": "encoder", "card.progressive": False}, CARD),
    "CARNet": ({"card.progressive": False}, CARD),
    "progressive": ({"card.progressive": True}, CARD),
    "other thresholds": ({"card.noisy_percentile": 100, "card.reliable_percentile": 20}, CARD),
}


@pytest.fixture(scope="module")
def programs(make_trainer, make_state, make_context, make_batch):
    """The loss of each row's last stage, lowered but not compiled."""
    lowered = {}
    for row, (changes, _) in ROWS.items():
        trainer = make_trainer(changes | {"train.precision": "bfloat16"})
        stage = trainer.method.stages()[-1]

        def loss(state, batch, trainer=trainer, stage=stage):
            return stage.loss(
                make_context(trainer, state), {stream: batch[stream] for stream in stage.streams}
            )

        lowered[row] = jax.jit(loss).lower(make_state(trainer), make_batch())
    return lowered


@pytest.mark.parametrize("row", ROWS)
def test_a_row_has_a_float32_loss_with_its_own_terms(programs, row):
    loss, metrics = programs[row].out_info
    assert (loss.shape, loss.dtype, metrics.keys()) == ((), "float32", ROWS[row][1])


def test_no_two_rows_are_the_same_program(programs):
    assert len({lowered.as_text() for lowered in programs.values()}) == len(ROWS)
