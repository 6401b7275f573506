"""Trains the experiment in a config file. The same command again resumes it."""

import sys
from pathlib import Path

from absl import flags
from ml_collections import ConfigDict, config_flags

import carjax
from carjax import allocator, terminal
from carjax.flags import plain_errors, refuse_extra

USAGE = """Usage: python -m experiments.main --config=FILE [--workdir=RUN] [--config.KEY=VALUE ...]
Configs are in experiments/, and docs/settings.md lists the keys. RUN is runs/CONFIG_NAME by default.
To repeat a run, give --config=experiments/repeat.py:RUN. On several hosts, add --distributed."""

CONFIG = config_flags.DEFINE_config_file("config")
WORKDIR = flags.DEFINE_string("workdir", None, "The run's folder.")
DISTRIBUTED = flags.DEFINE_bool("distributed", False, "Whether this is one of several hosts.")


def parse_flags() -> tuple[ConfigDict, str]:
    with plain_errors(USAGE):
        refuse_extra(flags.FLAGS(sys.argv)[1:])
        # A file that is missing raises only when its config is first used.
        config = CONFIG.value if CONFIG.value is None else CONFIG.value.lock()
    if config is None:
        raise carjax.UserError(USAGE)
    file, _, variant = config_flags.get_config_filename(flags.FLAGS["config"]).partition(":")
    name = "_".join(filter(None, [Path(file).stem, Path(variant).name]))
    return config, WORKDIR.value or f"runs/{name}"


def main() -> None:
    if {"-h", "--help"} & set(sys.argv):
        print(USAGE)
        return
    with terminal.as_command():
        config, workdir = parse_flags()
        results = carjax.run_experiment(config, workdir, distributed=DISTRIBUTED.value)
        terminal.print_run(results, workdir)


if __name__ == "__main__":
    allocator.prepare_process()
    main()
