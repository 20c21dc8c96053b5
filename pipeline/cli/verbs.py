"""Lists the commands by task, so that the help can show them without importing their modules."""

from typing import NamedTuple


class Verb(NamedTuple):
    """A top-level command. `handler` names a function or a group of subcommands in `pipeline.cli.<module>`."""

    module: str
    handler: str
    summary: str


VERBS_BY_TASK = {
    "Setup": {
        "init": Verb("setup", "run_init", "Write a commented policy that suits the home."),
        "schedule": Verb("setup", "schedule_commands", "Show, install or remove the scheduled sweep."),
        "plugin": Verb("integrations", "plugin_commands", "Install, check or remove the plugin for DSH."),
        "uninstall": Verb("uninstall", "run_uninstall", "Restore everything, and remove the schedule and the plugin."),
    },
    "Freezing and restoring": {
        "sweep": Verb("sweep", "run_sweep", "Move idle sessions to the cold tier."),
        "freeze": Verb("sweep", "run_freeze", "Move the named sessions, if the policy allows it."),
        "restore": Verb("restore", "run_restore", "Restore cold sessions."),
        "resume": Verb("sweep", "run_resume", "Finish an interrupted batch."),
        "run": Verb("sweep", "run_stage", "Run one stage on a batch."),
    },
    "Reviewing batches": {
        "plan": Verb("review", "run_plan", "Stage a batch for review."),
        "commit": Verb("review", "run_commit", "Move the pending batch."),
        "discard": Verb("review", "run_discard", "Discard the pending batch."),
        "batches": Verb("review", "run_batches", "List the batches."),
        "audit": Verb("audit", "run_audit", "Check that a batch follows from its facts."),
        "replay": Verb("review", "run_replay", "Evaluate a batch again, or apply it again."),
        "undo": Verb("review", "run_undo", "Restore what a batch froze."),
    },
    "Finding and reading": {
        "list": Verb("find", "run_list", "List the cold sessions."),
        "search": Verb("find", "run_search", "Find cold sessions by their words."),
        "show": Verb("read", "run_show", "Read a session."),
        "ui": Verb("integrations", "run_ui", "Open the local page."),
        "mcp": Verb("integrations", "run_mcp", "Serve search and reading to other agents."),
    },
    "Marking and deleting": {
        "star": Verb("mark", "run_star", "Keep sessions live."),
        "unstar": Verb("mark", "run_unstar", "Remove stars."),
        "mark-read": Verb("mark", "run_mark_read", "Let unread sessions move."),
        "delete": Verb("trash", "run_delete", "Move sessions to the trash."),
        "trash": Verb("trash", "trash_commands", "List, restore or empty the trash."),
    },
    "Transfer and backup": {
        "export": Verb("exchange", "run_export", "Write a session as Markdown, JSONL or a bundle."),
        "import": Verb("exchange", "run_import", "Import sessions from a bundle or another cold root."),
        "backup": Verb("backup", "backup_commands", "Set up, run, check or recover the backup."),
    },
    "Status and maintenance": {
        "status": Verb("status", "run_status", "Show what the home holds and what is in force."),
        "usage": Verb("usage", "run_usage", "Show where the space and the tokens went."),
        "doctor": Verb("check", "run_doctor", "Find what is wrong with the home."),
        "verify": Verb("check", "run_verify", "Check the cold tier, or repair it."),
        "reindex": Verb("check", "run_reindex", "Rebuild the search index."),
        "pack": Verb("pack", "run_pack", "Pack cold sessions, to free disk."),
        "unpack": Verb("pack", "run_unpack", "Make packed sessions plain directories again."),
    },
}
VERBS = {name: verb for verbs in VERBS_BY_TASK.values() for name, verb in verbs.items()}
