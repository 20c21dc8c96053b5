"""Tests which directories belong to an agent's project."""

import shutil
import subprocess

import pytest

from pipeline.agent.scope import ProjectScope
from tests.support.agent_tools import call_tool, parse_hit_ids
from tests.support.home import require_program


def is_in_scope(agent_cwd, session_cwd):
    return ProjectScope(str(agent_cwd)).contains_cwd(str(session_cwd))


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def run_git(directory, *arguments):
    settings = ("user.name=Test", "user.email=test@example.com", "protocol.file.allow=always")
    options = [part for setting in settings for part in ("-c", setting)]
    subprocess.run([require_program("git"), *options, *arguments], cwd=directory, check=True, capture_output=True)


@pytest.fixture(scope="module")
def repositories(tmp_path_factory):
    """Return a directory with the repository `app`, its worktrees and submodule, and other repositories."""
    root = tmp_path_factory.mktemp("code")
    for name in ("app", "library", "app/vendor/nested"):
        create_files(root / name, "src/main.py", "docs/index.md")
        run_git(root / name, "init")
        run_git(root / name, "add", ".")
        run_git(root / name, "commit", "-m", "Start")
    for path in ("../app-fix", ".worktrees/inner", ".worktrees/removed"):
        run_git(root / "app", "worktree", "add", path)
    run_git(root / "app", "worktree", "remove", ".worktrees/removed")
    run_git(root / "app", "submodule", "add", "../library", "submodule")
    run_git(root / "library", "worktree", "add", "../app/foreign")
    (root / "alias").symlink_to(root / "app")
    (root / "app/link").symlink_to(root / "library")
    return root


@pytest.mark.posix("git and symlinks are not available under Wine")
@pytest.mark.parametrize(
    ("agent_cwd", "session_cwd", "expected"),
    [
        *(("app", cwd, True) for cwd in ("app/src", "app-fix", "app-fix/src", "alias/src", "app/.worktrees/inner")),
        *((cwd, "app/.worktrees/removed", True) for cwd in ("app", "app-fix")),
        *((cwd, "app", True) for cwd in ("alias", "app-fix", "app/.worktrees/inner")),
        ("app/src", "app-fix/src", True),
        *(("app", cwd, False) for cwd in (".", "library", "app/vendor/nested/src", "app/submodule", "app/link")),
        ("app", "app/foreign", False),
        ("app/submodule", "app", False),
        *(("app/src", cwd, False) for cwd in ("app", "app/docs", "app-fix/docs")),
        *((".", cwd, False) for cwd in ("app", "app/src", "app-fix", "removed-project")),
    ],
)
def test_scope_among_repositories(repositories, agent_cwd, session_cwd, expected):
    assert is_in_scope(repositories / agent_cwd, repositories / session_cwd) == expected


@pytest.mark.parametrize(
    ("agent_cwd", "session_cwd", "expected"),
    [
        ("Q:\\Code\\游戏", "q:/code/游戏/src/", True),
        ("Q:\\Code\\app", "\\\\?\\Q:\\Code\\app\\src", True),
        ("Q:\\Code\\app", "Q:\\Code\\app2", False),
        ("Q:\\Code\\app", "R:\\Code\\app", False),
        ("Q:\\Code\\app", "Q:\\Code\\app\\..\\other", False),
        ("/srv/app", "/srv/App", False),
        ("/srv/app", "", False),
        ("/srv/app", "/srv/other\0", False),
        ("/", "/", True),
        *((cwd, f"{cwd}/project", False) for cwd in ("/home/li", "/Users/li", "/mnt/d", "/home/li/Documents")),
        *((cwd, f"{cwd}\\project", False) for cwd in ("Q:\\Users\\li", "Q:\\Users\\li\\OneDrive\\桌面")),
        ("/", "/srv/app", False),
        ("Q:\\", "Q:\\app", False),
    ],
)
def test_scope_of_paths_that_do_not_exist_here(agent_cwd, session_cwd, expected):
    assert is_in_scope(agent_cwd, session_cwd) == expected


@pytest.mark.parametrize(
    ("agent_cwd", "session_cwd", "expected"),
    [
        (".", "notes", True),
        (".", "game/src", False),
        ("game", "game/server", True),
        ("game", "game/removed", True),
    ],
)
def test_scope_without_git_follows_project_files(tmp_path, agent_cwd, session_cwd, expected):
    create_files(tmp_path / "code", "notes/a.md", "game/package.json", "game/src/a.js", "game/server/go.mod")
    assert is_in_scope(tmp_path / "code" / agent_cwd, tmp_path / "code" / session_cwd) == expected


@pytest.mark.parametrize(("agent_cwd", "session_cwd"), [(".", "notes"), ("code", "code/game"), ("..", "notes")])
def test_repository_in_the_home_directory_is_not_a_project(tmp_path, monkeypatch, agent_cwd, session_cwd):
    create_files(user_home := tmp_path / "person", ".git/HEAD", "notes/a.md", "code/game/package.json")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(user_home))
    assert not is_in_scope(user_home / agent_cwd, user_home / session_cwd)


@pytest.mark.posix("git and symlinks are not available under Wine")
@pytest.mark.parametrize("tier", ["cold", "live"])
def test_search_and_read_use_the_project_scope(home, repositories, tier):
    own_id = home.add_session("wombats dig", cwd=str(repositories / "app-fix"))
    home.add_session("wombats sleep", cwd=str(repositories / "app/submodule"))
    if tier == "cold":
        home.run_sweep()
    assert parse_hit_ids(call_tool(home, "search", repositories / "app", query="wombats")) == [own_id]
    assert "> wombats dig" in call_tool(home, "read", repositories / "app", id="session")


@pytest.mark.posix("symlinks are not available under Wine")
def test_agent_follows_a_renamed_directory(home, tmp_path):
    (old_directory := tmp_path / "old").mkdir()
    session_id = home.add_session("the ocelot cache failed", cwd=str(old_directory))
    home.run_sweep()
    old_directory.symlink_to(shutil.move(old_directory, tmp_path / "new"))
    assert parse_hit_ids(call_tool(home, "search", tmp_path / "new", query="ocelot")) == [session_id]
