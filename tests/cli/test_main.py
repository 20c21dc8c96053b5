"""Tests the entry point: the help, the position of options, and --debug."""

import logging
import re

import pytest

from pipeline.cli.verbs import VERBS, VERBS_BY_TASK
from pipeline.util.diagnostics import suppress_and_log
from tests.support.home import run_coldstore
from tools import reference


def test_help_lists_every_command_once():
    section = run_coldstore("--help").out.partition("Commands:")[2]
    assert re.findall(r"(?m)^  ([a-z][\w-]*)", section) == list(VERBS)


def test_help_groups_commands_by_task():
    sections = re.findall(r"(?m)^(\w.*):\n  ([a-z]+)", run_coldstore("--help").out.partition("Commands:")[2])
    assert sections == [(task, next(iter(verbs))) for task, verbs in VERBS_BY_TASK.items()]


def test_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'sweep'" in run_coldstore("swep", code=2).err


@pytest.mark.parametrize("options", [["--limit", 5], ["--json"], ["--home", "elsewhere"], ["--debug"]])
def test_option_before_the_command_is_refused(options):
    error = run_coldstore(*options, "list", code=2).err
    assert error == "Options go after the command. Start the line with `coldstore list`.\n"


def test_options_without_a_command_list_the_cold_sessions(home):
    home.add_session()
    home.run_sweep()
    assert home.run("--limit", 5).out == home.run("list").out


def test_excluded_word_that_starts_with_h_is_not_the_help_option(home):
    assert "Usage:" not in home.run("search", "hello", "-http").out


def test_every_command_takes_debug():
    for name, command in reference.list_commands():
        assert "debug" in [parameter.name for parameter in command.params], name


@pytest.fixture
def logging_command(monkeypatch):
    """Make `discard` log a step, suppress an error, and use a third-party logger."""

    def discard_pending(store, expected):
        logging.getLogger("stages.move").debug("moving %s", "a\x1b[2J")
        logging.getLogger("urllib3").debug("https://user:token@host")
        with suppress_and_log(ValueError):
            raise ValueError("session text")

    monkeypatch.setattr("pipeline.runner.review.discard_pending", discard_pending)


@pytest.mark.parametrize("expected", ["stages.move: moving a", "suppressed ValueError"])
def test_debug_shows_steps_and_suppressed_errors(home, logging_command, expected):
    assert expected in home.run("discard", "--debug").err


@pytest.mark.parametrize("forbidden", ["token", "session text", "\x1b"])
def test_debug_omits_other_libraries_error_messages_and_control_characters(home, logging_command, forbidden):
    assert forbidden not in home.run("discard", "--debug").err


def test_debug_ends_with_its_command(home, logging_command):
    home.run("discard", "--debug")
    assert home.run("discard").err == ""


def test_debug_leaves_stdout_unchanged(home):
    assert home.run_installed("list", "--json", "--debug").out == home.run("list", "--json").out


def test_debug_shows_no_session_text(home):
    session_id = home.add_session("walrus prompt", title="walrus title")
    for arguments in (["sweep", "--no-dry-run"], ["search", "walrus"], ["show", session_id], ["restore", session_id]):
        stderr = home.run(*arguments, "--debug").err
        assert "pipeline.cli.command: coldstore" in stderr
        assert "walrus" not in stderr
