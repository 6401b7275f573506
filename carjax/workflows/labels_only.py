"""Did the unlabelled data help? The final model against the one that the labels-only stage ended with."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from carjax.inference.model import Model
from carjax.inference.scores import Overlaps, mean_iou
from carjax.methods import Method
from carjax.terminal import counted
from carjax.workflows.estimate import MIN_GROUPS, independent_groups
from carjax.workflows.picture_scores import PictureScores
from carjax.workflows.scoring import score_pictures
from data_pipelines.dataset import Record, even_sample

_MIN_SAMPLE = 16
_SAMPLE_SHARE = 1 / 15
_DRAWS = 1000
# About how far runs that differ only in their seed lie apart, which no resampling of pictures shows.
_SEED_NOISE = 1.0
_VERDICTS = {
    "better": "Probably yes.",
    "worse": "No, it seems to have done harm.",
    "unclear": "Not measurably.",
    "unknown": "This run cannot tell.",
}


def labels_only_steps(method: Method) -> int:
    """The steps on labels alone that come before steps with unlabelled data, or 0."""
    first, *later = method.stages()
    follows = any(
        stage.steps and (stage.reads_unlabeled_stills or "clips" in stage.streams) for stage in later
    )
    return first.steps if follows and first.streams == ("labeled",) else 0


def against_labels_only(
    early: Model, method: Method, scored: Sequence[Record], final: PictureScores
) -> dict[str, Any]:
    """Predicts only an even sample of `scored`, and compares both models on just those pictures."""
    sample = even_sample(scored, max(_MIN_SAMPLE, round(_SAMPLE_SHARE * len(scored))))
    before = PictureScores()
    score_pictures(early, sample, before.add, "scoring the labels-only stage")
    before.join(sample)
    return compare(sample, before.overlaps, final.overlaps, (labels_only_steps(method), method.steps))


def compare(
    sample: Sequence[Record],
    before: Mapping[str, Overlaps],
    after: Mapping[str, Overlaps],
    steps: tuple[int, int],
) -> dict[str, Any]:
    """The entry `labels_only` of `results.json`. It is empty if the masks show no class."""
    groups = independent_groups(sample)
    if len(groups) < MIN_GROUPS:
        groups = [[record] for record in sample]
    pairs = np.array([np.sum([(before[x.name], after[x.name]) for x in group], 0) for group in groups])
    early, final = map(mean_iou, pairs.sum(0))
    if early is None or final is None:
        return {}
    interval = _interval(pairs) if len(groups) >= MIN_GROUPS else None
    verdict = _verdict(gain := final - early, interval)
    noise = (
        f"Other such pictures would give {interval[0]:+z.1f} to {interval[1]:+z.1f}"
        if interval
        else "So few pictures are mostly noise"
    )
    answer = (
        f"{_VERDICTS[verdict]} On {counted(len(sample), 'scored picture')}, mIoU went from {early:.1f} after "
        f"the labels-only stage to {final:.1f} at the end ({gain:+z.1f}). {noise}, and another seed can move "
        f"a score by about {_SEED_NOISE:.0f}. That stage had only {steps[0]:,} of the {steps[1]:,} steps, so "
        "a gain may come from the longer training. The fair test is a run with --config.method=supervised."
    )
    return {
        "steps": steps[0],
        "images": len(sample),
        "miou": early,
        "final_miou": final,
        "gain_interval": interval,
        "verdict": verdict,
        "answer": answer,
    }


def _interval(pairs: np.ndarray) -> list[float]:
    """The gain's 95% interval, by a bootstrap that draws the same groups for both models."""
    draws = np.random.default_rng(0).multinomial(len(pairs), np.full(len(pairs), 1 / len(pairs)), _DRAWS)
    scores = (map(mean_iou, totals) for totals in np.tensordot(draws, pairs, 1))
    gains = [final - early for early, final in scores if early is not None and final is not None]
    return np.percentile(gains, [2.5, 97.5]).tolist()


def _verdict(gain: float, interval: list[float] | None) -> str:
    if interval is None:
        return "unknown"
    if abs(gain) < _SEED_NOISE or interval[0] <= 0 <= interval[1]:
        return "unclear"
    return "better" if gain > 0 else "worse"
