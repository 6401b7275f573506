"""The smallest experiment that has every part: both stages of CARD on generated scenes."""

import json

from experiments import demo

SETTINGS = {
    "data.crop": (33, 33),
    "model.output_stride": 8,
    "train.steps": 8,
    "train.supervised_steps": 4,
    "train.batch_size": 4,
    "train.log_every": 1,
    "train.precision": "float32",
    "card.width": 8,
    "eval.pseudo_labels_every": 6,
    "eval.pseudo_label_crops": 8,
    "checkpoint.every": 2,
    "checkpoint.keep": 4,
}


def config(**changes):
    result = demo.get_config()
    result.update_from_flattened_dict(SETTINGS | {name.replace("__", "."): v for name, v in changes.items()})
    return result


def flags():
    return ["--config=experiments/demo.py", *(f"--config.{name}={value}" for name, value in SETTINGS.items())]


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
