"""Trains the experiment in a config file. The same command again resumes it."""

import sys
from pathlib import Path

from absl import flags
from ml_collections import ConfigDict, config_flags

import carjax
from carjax import allocator, terminal

USAGE = """Usage: python -m experiments.main --config=FILE [--workdir=RUN] [--config.KEY=VALUE ...]
Configs are in experiments/, and docs/settings.md lists the keys. RUN is runs/CONFIG_NAME by default."""

CONFIG = config_flags.DEFINE_config_file("config")
WORKDIR = flags.DEFINE_string("workdir", None, "The run's folder.")


def parse_flags(argv: list[str]) -> tuple[ConfigDict, str]:
    try:
        _, *extra = flags.FLAGS(argv)
        # A file that is missing raises only when its config is first used.
        config = CONFIG.value if CONFIG.value is None else CONFIG.value.lock()
    # ml_collections lets the errors of a mistyped file, setting or value through as they are.
    except (flags.Error, OSError, AttributeError, LookupError, TypeError, ValueError, SyntaxError) as error:
        raise carjax.UserError(f"{error}\n{USAGE}") from error
    if config is None or extra:
        raise carjax.UserError(USAGE)
    file, _, variant = config_flags.get_config_filename(flags.FLAGS["config"]).partition(":")
    name = "_".join(filter(None, [Path(file).stem, Path(variant).name]))
    return config, WORKDIR.value or f"runs/{name}"


def main() -> None:
    if {"-h", "--help"} & set(sys.argv):
        print(USAGE)
        return
    with terminal.as_command():
        config, workdir = parse_flags(sys.argv)
        terminal.print_scores(carjax.run_experiment(config, workdir))
        terminal.say(f"The model, preview.png and report.html are in {workdir}.")


if __name__ == "__main__":
    allocator.restart_with_huge_pages()
    main()
