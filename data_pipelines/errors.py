"""The one exception that is shown to users without a traceback."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class UserError(Exception):
    """A user's mistake. The message names the file or setting, and the cure."""


class DamagedShards(UserError):
    """Unlike one damaged picture, a shard holds thousands, so training never skips it."""


def some_of(names: Sequence[object], limit: int = 5) -> str:
    """The first few names, for a message that must stay readable when thousands are wrong."""
    shown = ", ".join(str(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


@contextmanager
def given_as_data() -> Iterator[None]:
    """For a command that has no settings, and takes the dataset's folder as `DATA`."""
    try:
        yield
    except UserError as error:
        raise UserError(str(error).replace("data.root", "DATA")) from error
