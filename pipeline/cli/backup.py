"""Implements the `backup` subcommands."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Option

from pipeline.api import backup, backup_recovery, backup_repository
from pipeline.cli import output
from pipeline.cli.command import CommandContext, ask_confirmation, create_group, define_command
from pipeline.cli.options import Yes
from pipeline.policy.layers import GlobalOptions
from pipeline.util import clock
from pipeline.util.formatting import format_count, format_size, to_single_line

backup_commands = create_group()

_REPOSITORY_HELP = (
    "A directory, or an address as restic takes it, like s3:https://host/bucket or sftp:me@host:directory."
)
Repository = Annotated[str | None, Argument(metavar="REPOSITORY", help=f"{_REPOSITORY_HELP} Default: the policy's.")]
PasswordFile = Annotated[
    str | None, Option("--password-file", metavar="FILE", help="The file with the repository's password.")
]
EnvFile = Annotated[
    str | None, Option("--env-file", metavar="FILE", help="NAME=value lines for restic, such as the keys for S3.")
]


def _build_options(
    context: CommandContext, repository: str | None, password_file: str | None, env_file: str | None
) -> GlobalOptions:
    return context.get_options(backupRepository=repository, backupPasswordFile=password_file, backupEnvFile=env_file)


@backup_commands.command("init")
@define_command
def run_backup_init(
    context: CommandContext, repository: Repository = None, password_file: PasswordFile = None, env_file: EnvFile = None
) -> None:
    """Create a restic repository, or join one, and name it in the policy. Without a password, one is made.

    Example: coldstore backup init ~/backups/coldstore
    """
    result = backup.initialize_backup(_build_options(context, repository, password_file, env_file))
    context.print_result(result.data, _format_init_result(result.data), result.notices)


def _format_init_result(result: backup.BackupInitResult) -> Iterator[str]:
    yield from (
        f"{'Created' if result.created else 'Found'} the repository {result.repository}.",
        "Each sweep now backs up what has changed. `coldstore backup run` does so at once.",
        "",
        "Keep these safe, away from this machine, in a password manager for example:",
        f"  the repository's address: {result.repository}",
    )
    if result.password:
        yield f"  its password, which is shown only this once: {result.password}"
        yield f"    (sweeps read it from {result.password_file})"
    else:
        yield f"  its password{f', which is in {result.password_file}' if result.password_file else ''}"
    if result.env_file:
        yield f"  the credentials in {result.env_file}"
    yield "Without the password nobody can read the backup, and it cannot be reset."
    if result.password:
        yield "Once you have a copy, run `coldstore backup confirm-password`. Until then `doctor` reminds you."


@backup_commands.command("confirm-password")
@define_command
def run_backup_confirm_password(context: CommandContext) -> None:
    """Confirm that you keep the repository's password away from this machine. `doctor` then stops reminding you.

    Example: coldstore backup confirm-password
    """
    backup.confirm_password(context.open_store())
    context.print_result({"confirmed": True}, ["Noted. `doctor` no longer reminds you of the password."])


@backup_commands.command("run")
@define_command
def run_backup_now(context: CommandContext) -> None:
    """Back up now. A sweep does so whenever a session or a mark has changed.

    Example: coldstore backup run
    """
    result = backup.run_backup(context.open_store())
    line = f"Made a backup. The repository grew by {format_size(result.data.size)}."
    context.print_result(result.data, [line] if result.data.at else [], result.notices)


@backup_commands.command("list")
@define_command
def run_backup_list(
    context: CommandContext,
    repository: Repository = None,
    password_file: PasswordFile = None,
    env_file: EnvFile = None,
    show_all: Annotated[bool, Option("--all", help="Also list each home's backups.")] = False,
) -> None:
    """List the homes that the repository holds, each with its host, cold root and number of sessions.

    Example: coldstore backup list
    """
    result = backup_repository.list_homes(_build_options(context, repository, password_file, env_file))
    context.print_result({"homes": result.data}, _format_homes(result.data, show_all), result.notices)


def _format_homes(homes: list[backup_repository.HomeSummary], show_all: bool) -> Iterator[str]:
    rows = []
    for home in homes:
        host = to_single_line(home.host) + (" (this home)" if home.is_local else "")
        counts = (f"{home.sessions:,}", f"{len(home.backups):,}")
        rows.append((home.snapshot, clock.format_local_minute(home.at), *counts, host, to_single_line(home.path or "")))
        earlier_backups = [row for row in home.backups if show_all and row.id != home.snapshot]
        rows += [(row.id, clock.format_local_minute(row.at), "", "", "", "") for row in earlier_backups]
    if rows:
        columns = ("Snapshot", "Time", "Sessions", "Backups", "Host", "Cold root")
        yield from output.format_table(columns, rows, right=("Sessions", "Backups"))
    else:
        yield "The repository holds no backup yet."


@backup_commands.command("check")
@define_command
def run_backup_check(
    context: CommandContext,
    repository: Repository = None,
    password_file: PasswordFile = None,
    env_file: EnvFile = None,
    repair: Annotated[
        bool, Option("--repair", help="Quarantine damaged files, and upload their content again.")
    ] = False,
) -> bool:
    """Read the whole repository, and exit 1 if any of it is damaged.

    Example: coldstore backup check
    """
    result = backup_repository.check_backup(_build_options(context, repository, password_file, env_file), repair=repair)
    line = "The repository is repaired." if result.data.repaired else "The repository is intact."
    context.print_result(result.data, [line] if result.data.intact else [], result.notices)
    return not result.data.intact


@backup_commands.command("forget")
@define_command
def run_backup_forget(
    context: CommandContext,
    keep_last: Annotated[int | None, Option("--keep-last", metavar="N", min=1, help="Keep the newest N.")] = None,
    keep_daily: Annotated[
        int | None, Option("--keep-daily", metavar="N", min=1, help="Keep one for each of N days.")
    ] = None,
    keep_monthly: Annotated[
        int | None, Option("--keep-monthly", metavar="N", min=1, help="Keep one for each of N months.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Also remove sessions that only the backup has.")] = False,
    yes: Yes = False,
) -> bool:
    """Make a backup, then remove this home's old ones and all that hold a destroyed session. This cannot be undone.

    Without a --keep option, it keeps one backup for each of 7 days and 12 months.

    Example: coldstore backup forget --yes
    """

    def confirm_removal(snapshot_count: int) -> None:
        if not yes:
            ask_confirmation(f"Remove {format_count(snapshot_count, 'snapshot')} from the repository for good?")

    result = backup_repository.forget_backups(
        context.open_store(), keep_last, keep_daily, keep_monthly, force=force, confirm=confirm_removal
    )
    line = (
        f"Removed {format_count(len(result.data.removed), 'snapshot')}, "
        f"and kept {format_count(result.data.kept_backups, 'backup')}."
    )
    context.print_result(result.data, [line], result.notices)
    return result.data.keeps_destroyed_text


@backup_commands.command("recover")
@define_command
def run_backup_recover(
    context: CommandContext,
    repository: Repository = None,
    password_file: PasswordFile = None,
    env_file: EnvFile = None,
    snapshot: Annotated[
        str | None, Option("--snapshot", metavar="ID", help="Recover this snapshot's home, starting with it.")
    ] = None,
    mappings: Annotated[
        list[str] | None, Option("--map", metavar="OLD=NEW", help="Projects in or below OLD are now in NEW.")
    ] = None,
) -> bool:
    """Bring every backed-up session that this home lacks into the cold tier. It overwrites nothing.

    Example: coldstore backup recover ~/backups/coldstore --password-file ~/backup-password
    """
    result = backup_recovery.recover_home(
        _build_options(context, repository, password_file, env_file), snapshot, mappings or ()
    )
    context.print_result(result.data, _format_recovery(result.data), result.notices)
    return not result.data.is_complete


def _format_recovery(result: backup_recovery.RecoverResult) -> Iterator[str]:
    backup_time = clock.format_local_minute(result.at)
    yield f"Recovered {format_count(result.recovered, 'session')} into the cold tier, from backups up to {backup_time}."
    if result.trashed:
        yield f"{format_count(result.trashed, 'deleted session')} went back into the trash."
    if result.present:
        yield f"Left alone, as already here: {format_count(result.present, 'session')}."
    if result.recovered:
        yield "`coldstore list` shows them, and `coldstore restore` brings them into DSH."
