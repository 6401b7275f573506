"""Trains the experiment in a config file. The same command again resumes it."""

import sys
from pathlib import Path

from absl import flags
from ml_collections import ConfigDict, config_flags

import carjax
from carjax import allocator, terminal

USAGE = """Usage: python -m experiments.main --config=FILE [--workdir=RUN] [--config.KEY=VALUE ...]
Configs are in experiments/, and docs/settings.md lists the keys. RUN is runs/CONFIG_NAME by default.
To repeat a run, give --config=experiments/repeat.py:RUN."""

CONFIG = config_flags.DEFINE_config_file("config")
WORKDIR = flags.DEFINE_string("workdir", None, "The run's folder.")


def parse_flags() -> tuple[ConfigDict, str]:
    try:
        _, *extra = flags.FLAGS(sys.argv)
        # A file that is missing raises only when its config is first used.
        config = CONFIG.value if CONFIG.value is None else CONFIG.value.lock()
    except Exception as error:  # A config file is code, and ml_collections passes on whatever it raises.
        raise carjax.UserError(f"{_cause(error)}\n{USAGE}") from error
    if extra:
        raise carjax.UserError(f"{extra[0]!r} belongs to no flag. Write each as --NAME=VALUE.\n{USAGE}")
    if config is None:
        raise carjax.UserError(USAGE)
    file, _, variant = config_flags.get_config_filename(flags.FLAGS["config"]).partition(":")
    name = "_".join(filter(None, [Path(file).stem, Path(variant).name]))
    return config, WORKDIR.value or f"runs/{name}"


def _cause(error: Exception) -> str:
    """The error's text, without a traceback or the attempts to open a file that ml_collections adds."""
    text = str(error)
    if error.args and isinstance(error.args[0], KeyError):
        return "There is no setting " + error.args[0].args[0].replace("\n", ". ")
    is_long = "Traceback" in text or "Attempted" in text
    return "--config: " + (text.strip().splitlines()[-1].strip() if is_long else text)


def main() -> None:
    if {"-h", "--help"} & set(sys.argv):
        print(USAGE)
        return
    with terminal.as_command():
        config, workdir = parse_flags()
        terminal.print_scores(carjax.run_experiment(config, workdir))
        terminal.say(f"The model, preview.png and report.html are in {workdir}.")


if __name__ == "__main__":
    allocator.restart_with_huge_pages()
    main()
