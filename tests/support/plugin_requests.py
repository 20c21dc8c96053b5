"""Sends a request to the plugin's Python process, as its JavaScript does."""

import json
import subprocess
import sys


def send_request(home, language="en", **request):
    """Return the decoded reply to `request`."""
    envelope = {"home": str(home.path), "cold": None, "policy": None, "language": language, "startedAt": 0}
    line = json.dumps(envelope | {"request": request}).encode()
    return json.loads(subprocess.check_output([sys.executable, "-P", "-m", "pipeline.plugin"], input=line))
