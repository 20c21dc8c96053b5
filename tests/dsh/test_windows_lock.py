"""DSH's lock on Windows: a semaphore that is named after a path."""

import os
from contextlib import contextmanager

import psutil
import pytest

from pipeline.dsh import lock
from tests.support.home import WINDOWS, find_unused_drive, hold_semaphore, run_coldstore

if WINDOWS:
    from pipeline.util import win32

pytestmark = pytest.mark.windows


@contextmanager
def map_drive_letter(path, preferred_letter):
    """Yield `path` under another drive letter, as `subst` would map it."""
    import ctypes

    define = ctypes.windll.kernel32.DefineDosDeviceW
    # Wine cannot define a letter, so .ci/wine provides S: for C:.
    if os.path.exists(predefined_path := "S:" + str(path)[2:]):
        yield predefined_path
        return
    drive = find_unused_drive(preferred_letter)
    assert define(0, drive, str(path.parent))
    try:
        yield f"{drive}\\{path.name}"
    finally:
        define(2, drive, None)


def get_lock_path(home, session, mapped_home):
    return os.path.join(mapped_home, home.get_directory(session).relative_to(home.path), "session.lock")


def test_session_that_dsh_opened_by_another_drive_letter_stays(home):
    opened, idle = home.add_session(), home.add_session()
    with map_drive_letter(home.path, "T") as mapped_home, home.run_fake_dsh(mapped_home):
        with hold_semaphore(get_lock_path(home, opened, mapped_home)):
            assert home.run_sweep() == {idle}
        with lock.hold_lock(str(home.get_directory(opened))):
            assert win32.acquire_semaphore(lock.get_semaphore_name(get_lock_path(home, opened, mapped_home))) is None


def test_open_session_stays_when_we_come_by_another_drive_letter(home):
    opened, idle = home.add_session(), home.add_session()
    with map_drive_letter(home.path, "W") as mapped_home, home.run_fake_dsh(), home.open_in_dsh(opened):
        run_coldstore("sweep", "--home", mapped_home)
    assert home.get_cold_ids() == {idle}


def test_dsh_on_a_drive_that_we_cannot_see_may_hold_any_lock(home, monkeypatch):
    session = home.add_session()
    # The environment is patched, because a real process with this home would also hold the sessions of parallel tests.
    monkeypatch.setattr(psutil.Process, "environ", lambda _: {"DSH_HOME": find_unused_drive("K") + "\\.dsh"})
    with home.run_fake_dsh():
        assert home.get_reasons() == {session: "live"}


@pytest.mark.parametrize(
    ("root", "reason"), [("!!js dshHomePath('sessions')", None), ("!!js process.env.LOGS", "live")]
)
def test_dsh_whose_root_is_spelled_by_code_may_hold_any_lock(home, root, reason):
    session = home.add_session()
    home.set_policy(liveRoot=str(home.live))
    (home.path / "cordis.patch.yml").write_text(f"- id: session-persistence-jsonl\n  config:\n    root: {root}\n")
    with home.run_fake_dsh():
        assert home.get_reasons() == {session: reason}


def test_probing_a_lock_never_acquires_it(home, monkeypatch):
    session = home.add_session()
    directory = str(home.get_directory(session))
    with home.open_in_dsh(session):
        monkeypatch.delattr(win32, "_CreateSemaphore")
        monkeypatch.delattr(win32, "_WaitForSingleObject")
        assert lock.is_lock_held(directory)
    assert not lock.is_lock_held(directory)
