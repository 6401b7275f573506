"""Reporting all that is wrong with the data in one message."""

from collections.abc import Sequence

from data_pipelines.errors import UserError

_SHOWN = 20


def refuse(problems: Sequence[str], subject: str) -> None:
    """Raises one error that lists the `problems` of `subject`, if there are any."""
    if problems:
        count = "a problem" if len(problems) == 1 else f"{len(problems):,} problems"
        more = [f"and {len(problems) - _SHOWN:,} more."] if len(problems) > _SHOWN else []
        raise UserError("\n  ".join([f"{subject} has {count}:", *problems[:_SHOWN], *more]))
