"""Reads the plugin's requests from standard input, one JSON line each, and handles each in its own thread.

The plugin closes standard input to stop the worker. Pending requests then complete before the process exits.
"""

import gc
import os
import sys
import threading
from typing import BinaryIO

import msgspec

from pipeline.plugin.requests import handle_line
from pipeline.util import progress


class _MessageHeader(msgspec.Struct):
    """The fields that route a line. With `cancel`, the line cancels the pending request `id`."""

    id: int = 0
    cancel: bool = False


class _RequestCancelled(BaseException):
    """The plugin no longer needs the reply. Handlers of `Exception` must not catch this."""


class Worker:
    """Handles requests concurrently, and writes each reply to `output` with the id of its request."""

    def __init__(self, output: BinaryIO) -> None:
        self._output = output
        self._output_lock = threading.Lock()
        self._cancel_events: dict[int, threading.Event] = {}

    def dispatch_line(self, line: bytes) -> None:
        """Start or cancel the request in `line`."""
        header = msgspec.json.decode(line, type=_MessageHeader)
        if not header.cancel:
            self._cancel_events[header.id] = threading.Event()
            threading.Thread(target=self._run_request, args=(header.id, line)).start()
        elif cancel_event := self._cancel_events.get(header.id):
            cancel_event.set()

    def _run_request(self, request_id: int, line: bytes) -> None:
        cancel_event = self._cancel_events[request_id]

        def raise_if_cancelled(*_: object) -> None:
            if cancel_event.is_set():
                raise _RequestCancelled

        progress.reporter.set(raise_if_cancelled)
        try:
            reply = msgspec.json.encode({"id": request_id, **handle_line(line)})
        except _RequestCancelled:
            reply = msgspec.json.encode({"id": request_id, "error": "coldstore: the request was cancelled"})
        except Exception as error:
            # The plugin would otherwise wait forever, because the process survives this thread.
            reply = msgspec.json.encode({"id": request_id, "error": f"coldstore: {error!a}"})
        del self._cancel_events[request_id]
        with self._output_lock:
            self._output.write(reply + b"\n")
            self._output.flush()
        if not self._cancel_events:
            # A reference cycle could hold a file open, which on Windows prevents a sweep from renaming it.
            gc.collect()
            # Later collections then skip the imported modules and the caches.
            gc.freeze()


def serve_requests() -> None:
    """Handle requests until standard input closes."""
    requests, replies = _detach_standard_streams()
    worker = Worker(replies)
    for line in requests:
        worker.dispatch_line(line)
    # Thread pools refuse new work once the main thread has returned.
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()


def _detach_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Return private copies of standard input and output, and redirect the originals.

    Stray output then cannot corrupt a reply. On Windows, a child process that inherited the input pipe would block
    while this process reads from it.
    """
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as null_device:
        os.dup2(null_device.fileno(), 0)
    os.dup2(sys.stderr.fileno(), 1)
    return requests, replies
