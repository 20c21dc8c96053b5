"""Declares the options and arguments that several commands take."""

from typing import Annotated, Literal

from typer import Argument, Option

from pipeline.cli.command import complete_ids

DryRun = Annotated[bool | None, Option("--dry-run/--no-dry-run", help="Override the policy's dryRun.")]
RetainDays = Annotated[str | None, Option("--retain-days", metavar="DAYS", help="Override the policy's retainDays.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="List every session, also those that stay.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
Force = Annotated[bool, Option("--force", help="Restore files that have changed. It never overwrites.")]
Unmasked = Annotated[bool, Option("--unmasked", help="Leave credentials as they are.")]
Tier = Annotated[
    Literal["live", "cold"] | None, Option("--tier", metavar="live|cold", help="For an id that is in both tiers.")
]
Project = Annotated[str | None, Option("--project", metavar="DIR", help="Sessions in or below this directory.")]
Now = Annotated[str | None, Option("--now", metavar="TIME", help="Evaluate as of this time, like 2027-03-01 or +30d.")]
BatchName = Annotated[str, Argument(metavar="BATCH", help="A batch's id, `last`, or a file.")]

_IDS_HELP = "Session ids, or a prefix of each."
Ids = Annotated[list[str], Argument(metavar="ID", help=_IDS_HELP, autocompletion=complete_ids(None))]
OptionalIds = Annotated[list[str] | None, Argument(metavar="ID", help=_IDS_HELP, autocompletion=complete_ids(None))]
LiveIds = Annotated[list[str], Argument(metavar="ID", help=_IDS_HELP, autocompletion=complete_ids("live"))]
ColdIds = Annotated[list[str] | None, Argument(metavar="ID", help=_IDS_HELP, autocompletion=complete_ids("cold"))]
OneId = Annotated[
    str, Argument(metavar="ID", help="A session's id, or a prefix of it.", autocompletion=complete_ids(None))
]
