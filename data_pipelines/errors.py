"""The one exception that is shown to users without a traceback."""

from collections.abc import Sequence


class UserError(Exception):
    """A user's mistake. The message names the file or setting, and the cure."""


class DamagedShards(UserError):
    """Unlike one damaged picture, a shard holds thousands, so training never skips it."""


def some_of(names: Sequence[object], limit: int = 5) -> str:
    """The first few names, for a message that must stay readable when thousands are wrong."""
    shown = ", ".join(str(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
