"""Stores the page's language and theme in the home.

Browser storage is tied to the port, which changes at each start.
"""

from pathlib import Path
from typing import Literal

from pipeline.documents import Document, read_cache, write_cache
from pipeline.notices import Language
from pipeline.policy.layers import GlobalOptions


class Preferences(Document):
    """The language and theme that the user selected."""

    # None follows the browser.
    language: Language | None = None
    theme: Literal["light", "dark"] | None = None


def _get_preferences_path(options: GlobalOptions) -> Path:
    return options.home_path / "coldstore" / "page.json"


def read_preferences(options: GlobalOptions) -> Preferences:
    """Return the saved preferences, or the defaults if none can be read."""
    return read_cache(_get_preferences_path(options), Preferences) or Preferences()


def save_preferences(options: GlobalOptions, preferences: Preferences) -> None:
    """Write `preferences`, unless the home does not exist."""
    if options.home_path.is_dir():
        write_cache(_get_preferences_path(options), preferences)
