"""coldstore: a cold tier for DeepSeek Harness sessions."""

__version__ = "0.3.0"
