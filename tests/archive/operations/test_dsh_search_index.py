"""Emptying the trash removes DSH's own search index, which holds a copy of the destroyed text."""

import pytest

from pipeline.archive.operations import dsh_cleanup


@pytest.fixture
def index_directory(home):
    """The directory of DSH's index, in a home that has one session in the trash."""
    directory = home.path / "cache" / "session-search"
    directory.mkdir(parents=True)
    for name in ("0a.sqlite", "0a.sqlite-wal", "0a.sqlite-shm", "1b.sqlite"):
        (directory / name).write_bytes(b"wombats")
    home.run("delete", home.add_session("wombats"), "--yes")
    return directory


def test_emptying_the_trash_removes_the_index(home, index_directory):
    home.run("trash", "empty", "--yes")
    assert not index_directory.exists()


def test_sweep_keeps_the_index_while_nothing_has_been_destroyed(home, index_directory):
    home.run_sweep()
    assert index_directory.exists()


def test_index_that_dsh_rebuilt_after_the_removal_is_kept(home, index_directory):
    home.run("trash", "empty", "--yes")
    index_directory.mkdir()
    (index_directory / "0a.sqlite").touch()
    home.run_sweep()
    assert index_directory.exists()


def test_running_dsh_keeps_its_index_and_the_user_is_told(home, index_directory):
    with home.run_fake_dsh():
        result = home.run("trash", "empty", "--yes")
        home.run_sweep()
    assert "may still hold destroyed text" in result.err
    assert len(list(index_directory.iterdir())) == 4


@pytest.mark.parametrize("command", ["sweep", "trash empty --yes"])
def test_deferred_removal_is_done_by_the_next_run_without_dsh(home, index_directory, command):
    with home.run_fake_dsh():
        home.run("trash", "empty", "--yes")
    home.run(*command.split())
    assert not index_directory.exists()


def test_failed_removal_is_reported_and_retried(home, index_directory, monkeypatch):
    def deny_unlink(path, **_):
        raise PermissionError(13, "Access is denied", str(path))

    with monkeypatch.context() as patch:
        patch.setattr(dsh_cleanup, "remove_file", deny_unlink)
        assert "could not be removed: Access is denied" in home.run("trash", "empty", "--yes").err
    home.run_sweep()
    assert not index_directory.exists()
