"""The settings of an earlier run, with the images that it labelled.

python -m experiments.main --config=experiments/repeat.py:RUN --workdir=NEW_RUN
"""

from ml_collections import ConfigDict

from carjax.training.run_folder import RunFolder


def get_config(run: str) -> ConfigDict:
    folder = RunFolder(run)
    config = folder.settings().to_config()
    config.data.labeled = str(folder.labeled)
    return config
