"""Writes `docs/settings.md`."""

from carjax.config import Settings
from carjax.schema import walk


def as_markdown() -> str:
    rows = [
        f"| `{name}` | `{value}` | {about['meaning']} | {about['rule'].text if about['rule'] else ''} |"
        for name, value, about in walk(Settings())
    ]
    return "\n".join(
        [
            "# Settings\n",
            "Change one in a config file, or with a flag such as `--config.data.crop='(97, 97)'`.",
            "Unnamed equations are CARD's. `make docs` writes this page from `carjax/config.py`.\n",
            "| Key | Default | Meaning | Allowed |",
            "|---|---|---|---|",
            *rows,
        ]
    )


if __name__ == "__main__":
    print(as_markdown())
