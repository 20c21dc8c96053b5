"""Implements `init` and the `schedule` subcommands, which set up a home for unattended sweeps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Option

from pipeline.api.setup import initialize_home
from pipeline.archive import ownership
from pipeline.archive.store import Store
from pipeline.cli import output
from pipeline.cli.command import CommandContext, create_group, define_command
from pipeline.notices.errors import InvalidInputError
from pipeline.policy import layers
from pipeline.schedule import saved_options, schedulers
from pipeline.schedule.job import ScheduledJob, build_job


@define_command
def run_init(
    context: CommandContext,
    adopt: Annotated[bool, Option("--adopt", help="Take over a cold root that names another home.")] = False,
) -> None:
    """Write a commented policy, in dry run, that suits the home, and create the cold root. It overwrites no policy.

    Example: coldstore init
    """
    result = initialize_home(context.get_options(), adopt=adopt).data
    lines = [
        f"Wrote {result.policy}." if result.written else f"{result.policy} exists, and is left as it is.",
        *(f"  {key}: {reason}" for key, reason in result.reasons.items()),
        f"The cold root is {result.cold_root}.",
        *result.notes,
    ]
    context.print_result(result, lines)


schedule_commands = create_group()

SchedulerName = Annotated[
    str | None,
    Option(
        "--scheduler",
        metavar="NAME",
        help=f"{', '.join(schedulers.SCHEDULERS)}. Default: the one in use, or this system's.",
    ),
]


@contextmanager
def _inherit_job_options(context: CommandContext) -> Iterator[layers.GlobalOptions]:
    """Yield the options with those of the installed job. An error then says where the inherited paths came from."""
    options = saved_options.inherit_options(context.get_options())
    try:
        yield options
    except InvalidInputError as error:
        if options == context.get_options():
            raise
        raise InvalidInputError(
            f"{error}\nThe installed entry's --cold and --policy are kept. "
            "To change them, give others, or run `coldstore schedule remove` first."
        ) from None


def _open_store_without_variables(options: layers.GlobalOptions) -> Store:
    """Open the store as the scheduled job does, which does not inherit this shell's environment variables."""
    store = Store(layers.load_settings(options, use_variables=False))
    store.home.require_roots()
    ownership.check_placement(store)
    ownership.check_owner(store)
    return store


def _build_schedule_document(store: Store, name: str, job: ScheduledJob) -> dict[str, object]:
    return {
        "scheduler": name,
        "installed": schedulers.list_installed_schedulers(store.home.path),
        "entries": schedulers.SCHEDULERS[name].render_job(job),
        "dryRun": store.policy.dry_run,
    }


def _list_schedule_warnings(store: Store) -> Iterator[str]:
    if store.policy.dry_run:
        policy_path = store.settings.options.policy_path
        yield f"The policy is still in dry run, so scheduled sweeps move nothing. Set `dryRun: false` in {policy_path}."
    if variables := layers.list_effective_variables(store.settings.options):
        yield _format_variable_warning(variables)


def _format_variable_warning(variables: list[str]) -> str:
    return f"Scheduled sweeps do not see {', '.join(variables)}. Put those values in the policy file, or unset them."


@schedule_commands.command("show")
@define_command
def run_schedule_show(context: CommandContext, scheduler: SchedulerName = None) -> None:
    """Print the entry that `schedule install` writes.

    Example: coldstore schedule show --scheduler systemd
    """
    with _inherit_job_options(context) as options:
        store = _open_store_without_variables(options)
    name, job = schedulers.select_scheduler(scheduler, store.home.path), build_job(store.settings)
    entries = schedulers.SCHEDULERS[name].render_job(job)
    lines = [f"# {location}\n{text}" if len(entries) > 1 else text.rstrip() for location, text in entries.items()]
    context.print_result(_build_schedule_document(store, name, job), lines)
    installed = schedulers.list_installed_schedulers(store.home.path)
    output.print_warnings(
        f"Installed in {', '.join(installed)}." if installed else "Not installed.", *_list_schedule_warnings(store)
    )


@schedule_commands.command("install")
@define_command
def run_schedule_install(context: CommandContext, scheduler: SchedulerName = None) -> None:
    """Have the system run `sweep --if-due`. Installing again replaces this home's entry, and touches no other.

    An earlier --cold, --policy or --scheduler is kept until you give another, or run `schedule remove`.

    Example: coldstore schedule install
    """
    with _inherit_job_options(context) as options:
        if variables := layers.list_effective_variables(options):
            warning = _format_variable_warning(variables)
            raise InvalidInputError(f"Not installed: it would go by another policy than this shell does. {warning}")
        store = _open_store_without_variables(options)
    name, job = schedulers.select_scheduler(scheduler, store.home.path), build_job(store.settings)
    schedulers.install_job(name, job, store.home.path)
    saved_options.save_options(options)
    policy = store.policy
    triggers = [f"every {policy.sweep_interval_minutes} min"] if policy.sweep_interval_minutes else []
    if policy.sweep_on_boot:
        triggers.append("after each boot")
    lines = [
        f"Installed in {name}. It checks every {job.tick_minutes} min, and sweeps {' and '.join(triggers)}.",
        f"It uses the policy {options.policy_path} and the cold root {store.root}.",
        *_list_schedule_warnings(store),
    ]
    context.print_result(_build_schedule_document(store, name, job), lines)


@schedule_commands.command("remove")
@define_command
def run_schedule_remove(context: CommandContext) -> None:
    """Remove this home's scheduled sweep.

    Example: coldstore schedule remove
    """
    removed = schedulers.remove_job(context.get_options().home_path)
    context.print_result(
        {"removed": removed}, [f"Removed from {', '.join(removed)}." if removed else "No sweep is scheduled."]
    )
