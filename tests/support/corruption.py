"""Flips single bits in files, as a failing disk does, and creates content to flip them in."""

import hashlib
import os
import stat

from pipeline.archive.catalog.manifest import clear_manifest_cache


def add_session_with_image(home):
    """Write a live session that refers to an image. Return its id and the path of DSH's copy of the image."""
    content = b"an image"
    digest = hashlib.sha256(content).hexdigest()
    image = home.path / "attachments/v1/objects" / digest[:2] / digest
    image.parent.mkdir(parents=True)
    image.write_bytes(content)
    block = {"type": "image", "attachment": {"attachmentId": f"sha256:{digest}"}}
    return home.write_log(home.build_log().add_event("some-plugin/event", content=[block]).add_answer("Seen.")), image


def flip_bit(path, offset, bit=0):
    """Flip one bit in place, and keep the file's modification time."""
    status = path.stat()
    # Restic's files are read-only.
    path.chmod(status.st_mode | stat.S_IWUSR)
    with path.open("r+b") as file:
        file.seek(offset)
        value = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([value ^ (1 << bit)]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    # The next command must read the file as a new process would. On Windows not even the ctime has changed.
    clear_manifest_cache()


def flip_last_character(path, text, bit=0):
    """Flip a bit in the last byte of the first occurrence of `text`."""
    flip_bit(path, path.read_bytes().index(text.encode()) + len(text.encode()) - 1, bit)


def corrupt_file(path, position, damage_kind):
    """Damage the file at `position`: "bit" flips a bit, and "sector" zeroes the enclosing 4 KiB.

    Any other `damage_kind` truncates the file at `position`, by at most 4 KiB.
    """
    content = bytearray(path.read_bytes())
    if damage_kind == "bit":
        content[position] ^= 1 << position % 8
    elif damage_kind == "sector":
        start = position // 4096 * 4096
        content[start : start + 4096] = bytes(len(content[start : start + 4096]))
    else:
        del content[max(position, len(content) - 4096) :]
    path.write_bytes(content)


def get_problem_kinds(home, *flags):
    """Run `verify`, and return the kind of each problem, keyed by id."""
    result = home.run_json("verify", *flags, code=None)
    return {problem["id"]: problem["kind"] for problem in result["problems"]}
