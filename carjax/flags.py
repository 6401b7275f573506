"""`--config.KEY=VALUE` flags."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from absl import flags
from ml_collections import config_flags

from carjax.config import default_config
from data_pipelines.errors import UserError


def changes_in(arguments: Sequence[str]) -> dict[str, Any]:
    """The settings that these flags change, by dotted name."""
    argv, values = ["carjax", *arguments], flags.FlagValues()
    with plain_errors("docs/settings.md lists the keys for --config.KEY=VALUE."):
        config_flags.DEFINE_config_dict("config", default_config(), flag_values=values, sys_argv=argv)
        refuse_extra(values(argv)[1:])
    return config_flags.get_override_values(values["config"])


def refuse_extra(words: Sequence[str]) -> None:
    if words:
        raise ValueError(f"{words[0]!r} belongs to no flag. Write each as --NAME=VALUE.")


@contextmanager
def plain_errors(usage: str) -> Iterator[None]:
    """Leaves out the traceback, and the attempts to open a file, that ml_collections adds to an error."""
    try:
        yield
    except Exception as error:  # A config file is code, and ml_collections passes on whatever it raises.
        text = str(error)
        if isinstance(missing := error.args and error.args[0], KeyError) or "\\nDid you mean" in text:
            text = "There is no setting " + str(getattr(missing, "args", [missing])[0]).replace("\n", ". ")
        elif "takes 0 positional arguments" in text:
            text = "This config has no forms. Put nothing after the file's name."
        elif "Traceback" in text or "Attempted" in text:
            text = "--config: " + text.strip().splitlines()[-1].strip()
        raise UserError(f"{text}\n{usage}") from error
