import shutil
import subprocess
import time
from pathlib import Path

import pytest

from pipeline.archive.backup import homes, live_tier, state, upload
from pipeline.archive.backup.restic import Restic
from pipeline.archive.backup.restic_process import ResticProcess, classify_error
from pipeline.archive.ownership import open_store
from pipeline.policy.layers import GlobalOptions
from pipeline.util import clock
from pipeline.util.filesystem import remove_tree
from tests.support.attachments import add_session_with_attachment, read_stored_attachments
from tests.support.backups import PASSWORD, Repository, create_repository, find_free_ports, with_restic
from tests.support.faults import inject_fault_at_every_write
from tests.support.home import Home, corrupt_byte, run_coldstore, snapshot_files
from tests.support.packs import find_files_containing


@pytest.fixture
def repository(home, tmp_path):
    return create_repository(home, tmp_path)


@pytest.fixture
def notifications(home, monkeypatch):
    """Return the list that collects the texts of desktop notifications."""
    home.set_policy(notifyOnSweep=True)
    texts = []
    monkeypatch.setattr("pipeline.notifications.delivery.show_notification", lambda _, text: texts.append(text) or True)
    return texts


@with_restic
@pytest.mark.slow
def test_wiped_home_gets_back_its_sessions_trash_marks_and_policy(home, tmp_path, monkeypatch):
    home.set_policy(packAfterDays=60, keepStarred=False, retainDays=9, heartbeatUrl="https://example.invalid/hush")
    (attachment_owner, image), deleted, plain = (
        add_session_with_attachment(home, days=90),
        home.add_session(days=90),
        home.add_session("wombats"),
    )
    restored, before = home.add_session(days=90), home.snapshot_dsh_files()
    output = home.run("backup", "init", tmp_path / "repository").out
    password = shutil.copy(home.cold / "backup-password", tmp_path)
    assert "Keep these safe" in output
    home.run("star", plain)
    home.run("freeze", attachment_owner, deleted, plain, restored)
    home.run("pack", deleted, restored)
    home.run("delete", deleted, "--yes")
    home.run("restore", restored)
    assert "No backup has been made" in home.run("doctor", code=None).out
    home.run_sweep()
    assert "minutes ago" in home.run("status").out.replace("minute ", "minutes ")
    with monkeypatch.context() as patch:
        patch.setattr(ResticProcess, "execute_command", None)
        home.run_sweep()
    remove_tree(home.path)
    options = (tmp_path / "repository", "--password-file", password)
    recovered = home.run_json("backup", "recover", *options)
    assert (recovered["recovered"], recovered["trashed"], recovered["problems"]) == (3, 1, [])
    assert (
        home.search_ids("wombats") == [plain] == [row["id"] for row in home.run_json("list", "--starred")["sessions"]]
    )
    policy = {setting["key"]: setting["value"] for setting in home.run_json("status")["policy"]}
    assert (policy["retainDays"], policy["dryRun"], policy["heartbeatUrl"]) == (9, True, None)
    assert policy["backupRepository"] == str(tmp_path / "repository")
    home.run("trash", "restore", deleted)
    home.run("restore", "--all")
    after, document = home.snapshot_dsh_files(), str(home.documents / f"{restored}.json")
    # Of a live session's cache document, only the content is backed up.
    assert after.pop(document)[0] == before.pop(document)[0]
    assert after == before
    assert image.read_bytes() == b"a picture"
    second_result = home.run_json("backup", "recover")
    assert (second_result["recovered"], second_result["present"]) == (0, 4)


@with_restic
@pytest.mark.slow
def test_recovery_after_a_sweep_of_the_wiped_home_takes_the_old_backup_and_overwrites_nothing(home, repository):
    lost, differing = home.add_session("lost"), home.add_session("as it was", id="session-d1ffe2e2")
    home.run_sweep()
    remove_tree(home.cold)
    home.cold.mkdir()
    home.set_policy()
    home.add_session("another", id=differing)
    home.run_sweep()
    before = snapshot_files(home.cold / "sessions"), home.policy_file.read_bytes()
    assert "set one aside" in home.run("backup", "recover").err
    assert home.get_cold_ids() == {lost, differing}
    assert "another" in home.run("show", differing).out
    assert before[0].items() <= snapshot_files(home.cold / "sessions").items()
    assert home.policy_file.read_bytes() == before[1]
    home.run("backup", "run")
    remove_tree(home.cold)
    home.cold.mkdir()
    home.set_policy()
    assert home.run_json("backup", "recover")["recovered"] == 2


@with_restic
@pytest.mark.slow
def test_repository_of_two_machines_asks_which_one_to_recover(home, repository, tmp_path):
    other, new = Home(tmp_path / "other"), Home(tmp_path / "new")
    assert "its own password" in other.run("backup", "init", repository.address, code=2).err
    assert other.run_json("backup", "init", *repository.options)["created"] is False
    session = other.add_session(id="session-07e407e4")
    home.add_session()
    home.run_sweep()
    other.run_sweep()
    listed = new.run("backup", "recover", *repository.options, code=2).err.splitlines()
    new.run("backup", "recover", *repository.options, "--snapshot", listed[2].split()[0])
    assert new.get_cold_ids() == {session}


@with_restic
@pytest.mark.slow
def test_restore_and_erasure_go_ahead_during_the_upload_and_the_snapshot_is_consistent(home, repository, monkeypatch):
    cold_id, restored_id, deleted_id = home.add_session(), home.add_session(), home.add_session(title="xylograph")
    real_upload, pending_ids = Restic.create_snapshot, [restored_id]

    def upload_after_concurrent_commands(*arguments):
        if pending_ids:
            assert "uploading" in home.run_installed("sweep", code=3).err
            home.run_installed("restore", pending_ids.pop())
            home.run_installed("delete", deleted_id, "--yes")
            assert "snapshots still hold the text" in home.run_installed("trash", "empty", "--yes").err
        return real_upload(*arguments)

    monkeypatch.setattr(Restic, "create_snapshot", upload_after_concurrent_commands)
    home.run_sweep()
    assert find_files_containing("xylograph", home.cold) == []
    live, cold = repository.list_snapshots()
    assert restored_id in repository.run("ls", live["id"])
    files = repository.run("ls", cold["id"])
    assert f"/sessions/{cold_id}/" in files
    assert restored_id not in files
    assert "index.sqlite" not in files
    assert "/cache" not in files
    assert "/batches" not in files


@with_restic
@pytest.mark.slow
@pytest.mark.parametrize("cause", ["cannot be reached", "locked", "password is wrong"])
def test_failed_backup_is_reported_and_retried_and_the_moves_are_kept(home, repository, notifications, cause):
    session = home.add_session()
    if cause == "cannot be reached":
        home.set_policy(backupRepository=f"rest:http://me:{PASSWORD}@127.0.0.1:{find_free_ports(1)[0]}/")
    elif cause == "locked":
        # The lock of a check that has been stopped, and so is not stale.
        holder = start_suspended_lock_holder(repository)
    else:
        repository.password_file.write_text("not-" + PASSWORD)
    try:
        stderr = home.run("sweep", code=1).err
    finally:
        if cause == "locked":
            holder.kill()
            holder.communicate()
    assert "The backup failed" in stderr
    assert cause in stderr
    assert home.get_cold_ids() == {session}
    assert len(notifications) == 1
    assert "Froze 1 session" in notifications[0]
    assert cause in notifications[0]
    reports = [home.run("status"), home.run("doctor", code=1)]
    assert all(cause in result.out + result.err for result in reports)
    assert PASSWORD not in f"{stderr}{reports}{notifications}"
    assert find_files_containing(PASSWORD, home.cold) == (
        [str(home.policy_file)] if cause == "cannot be reached" else []
    )
    repository.password_file.write_text(PASSWORD)
    home.set_policy(backupRepository=repository.address)
    home.run_sweep()
    assert home.run_json("status")["backup"] | {"at": 0} == {
        "at": 0,
        "behind": False,
        "error": None,
        "failedAt": None,
        "damage": None,
    }


def start_suspended_lock_holder(repository):
    import signal

    locks = Path(repository.address, "locks")
    while True:
        process = repository.start_restic("check", stderr=subprocess.DEVNULL)
        while process.poll() is None and not list(locks.glob("?" * 64)):
            time.sleep(0.002)
        process.send_signal(signal.SIGSTOP)
        if process.poll() is None and list(locks.glob("?" * 64)):
            return process
        process.kill()
        process.communicate()


@with_restic
@pytest.mark.slow
def test_repair_recovers_from_the_backup_what_parity_cannot_repair(home, repository):
    plain, missing, repacked = home.add_session("plain"), home.add_session("gone"), home.add_session("packed since")
    attachment_owner, image = add_session_with_attachment(home)
    before = home.snapshot_dsh_files()
    home.run("freeze", attachment_owner)
    home.run("pack", attachment_owner)
    home.run_sweep()
    (pack,) = home.cold.glob("packs/*.zst")
    home.run("pack", repacked)
    for path in home.cold.glob("packs/*.zst*"):
        if path.name.startswith(pack.name):
            path.unlink()
        else:
            path.write_bytes(b"rot")
    corrupt_byte(home.get_log_file(plain, "cold"))
    corrupt_byte(image, 0)
    remove_tree(home.cold / "sessions" / missing)
    home.run("backup", "run")
    assert "Took 4 sessions and 1 attachment from the backup" in home.run("verify", "--repair").out
    assert pack.exists()
    assert image.read_bytes() == b"a picture"
    home.run("restore", "--all")
    assert home.snapshot_dsh_files() == before


@with_restic
@pytest.mark.slow
def test_recovery_restores_missing_files_that_the_manifest_still_lists(home, repository):
    home.set_policy(packAfterDays=60)
    add_session_with_attachment(home, days=90)
    home.add_session()
    before = home.snapshot_dsh_files(), [b"a picture"]
    home.run_sweep()
    for directory_name in ("sessions", "projcache", "packs", "attachments"):
        remove_tree(home.cold / directory_name)
    assert "Took 2 sessions and 1 attachment" in home.run("backup", "recover").err
    home.run("restore", "--all")
    assert (home.snapshot_dsh_files(), read_stored_attachments(home)) == before


def test_without_restic_the_message_says_how_to_get_it(home, tmp_path, notifications, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("pipeline.archive.backup.restic_process._FALLBACK_DIRECTORIES", ())
    for verb in ("init", "recover"):
        assert "restic.net" in home.run("backup", verb, tmp_path / "repository", code=1).err
    home.set_policy(backupRepository=str(tmp_path / "repository"))
    session = home.add_session()
    assert "restic.net" in home.run("sweep", code=1).err
    assert home.get_cold_ids() == {session}
    assert "restic is not installed" in notifications[0]


def test_doctor_reports_the_age_of_an_outdated_backup(home, tmp_path):
    home.add_session()
    home.run_sweep()
    home.set_policy(backupRepository=str(tmp_path / "repository"))
    store = open_store(GlobalOptions(str(home.path)))
    content_digest = state.hash_content_state(store, live_tier.get_version(store))
    upload.record_success(store, clock.now_ms() - 9 * clock.DAY_MS, content_digest, "0" * 8)
    assert home.run_json("doctor")["findings"] == []
    assert all("9 days ago" in home.run(verb).out for verb in ("status", "doctor"))
    home.add_session(days=0)
    assert "made 9 days ago, and sessions have changed" in home.run("doctor", code=None).out


def test_repository_inside_the_cold_root_or_none_at_all_is_refused(home):
    assert "be lost with it" in home.run("backup", "init", home.cold / "restic", code=2).err
    assert "where the backup should go" in home.run("backup", "init", code=2).err
    assert "backup init" in run_coldstore("backup", "run", "--home", home.path, code=2).err


@pytest.mark.slow
@pytest.mark.isolated
def test_killed_backup_is_never_recorded_as_current(home, tmp_path):
    repository = Repository(home.path)
    home.set_policy(indexCold=False)
    home.add_session()
    home.run_sweep()
    home.run("backup", "init", *repository.options)
    for _ in inject_fault_at_every_write(home, tmp_path, "backup run", "kill"):
        assert home.run_json("sweep")["errors"] == []
        assert any(homes.TAG in snapshot["tags"] for snapshot in repository.list_snapshots())


@with_restic
@pytest.mark.slow
def test_generated_password_is_shown_once(home, tmp_path):
    first_output = home.run("backup", "init", tmp_path / "repository").out
    password = (home.cold / "backup-password").read_text().strip()
    assert password in first_output
    assert password not in home.run("backup", "init").out


@with_restic
@pytest.mark.slow
def test_doctor_reminds_of_a_generated_password_until_it_is_confirmed(home, tmp_path):
    home.run("backup", "init", tmp_path / "repository", "--password-file", tmp_path / "password")
    assert list_finding_kinds(home) == ["backup-password"]
    home.run("backup", "confirm-password")
    assert list_finding_kinds(home) == []


def test_doctor_reminds_of_a_password_that_an_earlier_release_left_in_the_home(home, tmp_path):
    home.set_policy(
        backupRepository=str(tmp_path / "repository"), backupPasswordFile=str(home.cold / "backup-password")
    )
    assert list_finding_kinds(home) == ["backup-password"]


def test_doctor_warns_of_cold_sessions_without_a_backup(home):
    home.add_session()
    assert list_finding_kinds(home) == []
    home.run_sweep()
    assert list_finding_kinds(home) == ["no-backup"]


def list_finding_kinds(home):
    return [finding["kind"] for finding in home.run_json("doctor")["findings"]]


@with_restic
@pytest.mark.slow
@pytest.mark.parametrize("name", ["signature-timeout", "wrong password"])
def test_words_in_the_repository_path_do_not_classify_the_error(home, tmp_path, name):
    assert home.run_json("backup", "init", tmp_path / name)["created"]


@pytest.mark.parametrize(
    ("output", "expected_code"),
    [
        ("Fatal: unable to open config file: stat /mnt/x509: /config: no such file", "restic-failed"),
        ("Stat: The specified bucket timeout does not exist\nIs there a repository at", "backup-no-repository"),
        ('Head "http://127.0.0.1:1/config": read tcp 127.0.0.1:1: i/o timeout', "backup-unreachable"),
        ("Stat: The request signature we calculated does not match", "backup-access-refused"),
        ("Fatal: unexpected HTTP response (401): 401 Unauthorized", "backup-access-refused"),
    ],
)
def test_restic_error_is_classified_by_its_phrase(output, expected_code):
    assert classify_error(1, output, []).code == expected_code
