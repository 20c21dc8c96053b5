"""Creates sessions with attachments."""

import hashlib


def add_session_with_attachment(home, content=b"a picture", *, name=None, **options):
    """Write a session with an image, or with an upload called `name`. Return its id and the attachment's path."""
    digest = hashlib.sha256(content).hexdigest()
    path = home.path.joinpath("attachments/v1", "files" if name else "objects", digest[:2], digest, name or "")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    block = {"type": "file" if name else "image", "attachment": {"attachmentId": f"sha256:{digest}", "name": name}}
    log = home.build_log(**options).add_event("some-plugin/event", nested={"content": [block]})
    return home.write_log(log.add_answer("Seen.")), path


def read_stored_attachments(home):
    """Return the sorted contents of the attachments in the cold root."""
    return sorted(path.read_bytes() for path in home.cold.glob("attachments/*"))
