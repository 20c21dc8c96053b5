"""Runs the worker for the plugin's JavaScript, without the cost of importing the command line."""

import gc
import os

if __name__ == "__main__":
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    gc.set_threshold(200_000, 50, 50)
    from pipeline.plugin.worker import serve_requests

    serve_requests()
