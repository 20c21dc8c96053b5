"""Development tools, which are not installed: synthetic homes, the demo, the benchmark and the docs generator."""
