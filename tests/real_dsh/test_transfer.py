"""The real DSH resumes its sessions after a backup recovery, and after an import into another home."""

import base64
import shutil
import struct
import zlib

import pytest

from pipeline.util.filesystem import remove_tree
from tests.support.backups import SECRET_KEY, Repository, start_s3_server
from tests.support.dsh_driver import DshDriver
from tests.support.home import NO_RETENTION, Home
from tests.support.model_server import ANSWER, build_subagent_step
from tests.support.packs import find_files_containing

pytestmark = [pytest.mark.isolated, pytest.mark.slow]

VISION_MODEL = "deepseek-flash"


def build_prompt_with_image(text):
    def build_png_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = zlib.compress((b"\0" + bytes(range(48))) * 16)
    header = build_png_chunk(b"IHDR", struct.pack(">IIBBBBB", 16, 16, 8, 2, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + build_png_chunk(b"IDAT", rows) + build_png_chunk(b"IEND", b"")
    return [
        {"type": "text", "text": text},
        {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png).decode()},
    ]


def assert_session_resumes(dsh, session_id, *history):
    dsh.model.conversations.clear()
    with dsh.open_sdk(model=VISION_MODEL) as harness:
        assert harness.resume_session(session_id).run("Go on").finish_reason == "completed"
    assert dsh.model.was_sent(*history, ANSWER, "Go on", '"type": "image"')


def test_session_with_an_image_is_recovered_from_s3_after_the_home_is_deleted(home, tmp_path):
    dsh = DshDriver(home, tmp_path / "project")
    home.set_policy(packAfterDays=0, keepUnread=False, **NO_RETENTION)
    with start_s3_server(tmp_path) as address:
        with dsh.open_sdk(model=VISION_MODEL) as harness:
            session_id = harness.run(build_prompt_with_image("About wombats")).session_id
        repository = Repository(tmp_path, address)
        home.run_installed("backup", "init", *repository.options)
        assert home.run_installed("sweep", "--json").json["totals"]["packed"] == 1
        assert find_files_containing(SECRET_KEY, home.cold) == []
        remove_tree(home.path)
        home.run_installed("backup", "recover", *repository.options)
        (tmp_path / "s3.env").write_text("AWS_ACCESS_KEY_ID=backup-tester\nAWS_SECRET_ACCESS_KEY=not-the-key\n")
        assert "refuses the credentials" in home.run_installed("backup", "run", code=1).err
    home.run_installed("restore", session_id)
    assert_session_resumes(dsh, session_id, "wombats")


@pytest.mark.parametrize("archive_kind", ["bundle", "DSH's export"])
def test_family_resumes_in_another_home_under_another_cwd(home, tmp_path, archive_kind):
    other_home, path = Home(tmp_path / "other"), tmp_path / "family.zip"
    source_dsh, target_dsh = DshDriver(home, tmp_path / "project"), DshDriver(other_home, tmp_path / "新的 place")
    with source_dsh.open_sdk(model=VISION_MODEL) as harness:
        session_id = harness.run(
            build_prompt_with_image(source_dsh.model.add_script("About wombats", build_subagent_step("Count them")))
        ).session_id
    family = home.get_live_ids()
    assert len(family) == 2
    if archive_kind == "bundle":
        home.set_policy(keepSubagents=False, keepUnread=False, **NO_RETENTION)
        assert home.run_sweep() == family
        home.run_installed("export", session_id, "--format", "bundle", "--out", path)
    else:
        with source_dsh.start_web() as web:
            path.write_bytes(web.get_bytes(f"session.export?sessionId={session_id}&includeDescendants=true"))
        assert "already here 2" in home.run_installed("import", path).out
    shutil.rmtree(source_dsh.project)
    assert other_home.run_installed("import", path, "--map", f"{source_dsh.project}={target_dsh.project}").err == ""
    other_home.run_installed("restore", session_id)
    assert other_home.get_live_ids() == family
    assert_session_resumes(target_dsh, session_id, "wombats", str(target_dsh.project))
    with target_dsh.start_web() as web:
        assert web.list_sessions()[session_id]["cwd"] == str(target_dsh.project)
