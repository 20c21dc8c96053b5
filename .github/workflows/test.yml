name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest, ubuntu-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --constraint constraints.txt --editable ".[mcp,notify,ui,dev]"
      - name: Tests
        run: python -m pytest -m "not slow" --numprocesses auto
        env:
          # These machines lack some parts, such as the sample homes, so a test may skip here.
          CI: ""
      - name: Demo
        run: python -m tools.demo .demo
      - name: The system's own scheduler and notifications
        if: runner.os != 'Linux'
        shell: bash
        run: |
          python -m tools.homes tiny "$DSH_HOME"
          coldstore schedule install
          coldstore schedule install --json | python -c 'import json, sys; assert json.load(sys.stdin)["installed"]'
          coldstore schedule remove
          python -c 'from pipeline import desktop; assert desktop.notify("coldstore", "Test")'
        env:
          DSH_HOME: ${{ runner.temp }}/dsh home
