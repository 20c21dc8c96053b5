"""Records the `--cold` and `--policy` of a home's installed job, so that the next installation keeps them.

They are not parsed out of the entry, because each scheduler quotes and encodes it in its own way.
"""

from pathlib import Path

from pipeline.documents import Document, read_document, write_document
from pipeline.live.context import HomeContext
from pipeline.policy.layers import GlobalOptions, Settings, to_absolute_path
from pipeline.policy.model import Policy
from pipeline.schedule import schedulers
from pipeline.util.filesystem import remove_file


class _SavedOptions(Document):
    """The content of `schedule-options.json`. Both paths are absolute."""

    cold: str | None = None
    policy: str | None = None


def _get_record_path(options: GlobalOptions) -> Path:
    # The state directory does not depend on the policy, which cannot be loaded before its path is known.
    return HomeContext(Settings(options, Policy(), {})).state_directory / "schedule-options.json"


def inherit_options(options: GlobalOptions) -> GlobalOptions:
    """Return `options` with the installed job's cold root and policy file in place of those that they omit."""
    # Without a job, the record is that of a removed one, or of the home from which this one was copied.
    if not schedulers.list_installed_schedulers(options.home_path):
        return options
    remedy = "Run `coldstore schedule remove`, then install again."
    saved = read_document(_get_record_path(options), _SavedOptions, remedy)
    return options.with_default_paths(saved.cold, saved.policy) if saved else options


def save_options(options: GlobalOptions) -> None:
    """Record the cold root and the policy file that `options` name, or remove the record if they name neither."""
    cold = str(to_absolute_path(options.cold)) if options.cold else None
    policy = str(options.explicit_policy_path) if options.explicit_policy_path else None
    if cold or policy:
        write_document(_get_record_path(options), _SavedOptions(cold, policy))
    else:
        remove_file(_get_record_path(options), missing_ok=True)
