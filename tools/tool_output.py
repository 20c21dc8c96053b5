"""Generates tool calls and their output from the source code of the running Python's standard library."""

import random
import sysconfig
from functools import cache
from pathlib import Path
from typing import NamedTuple

_EXCLUDED_DIRECTORIES = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings", "pydoc_data"}
_MIN_LINE_COUNT = 50
_AVERAGE_LINE_BYTES = 45


class SourceFile(NamedTuple):
    """A module of the standard library, with its path relative to the library."""

    path: str
    lines: list[str]


class ToolCall(NamedTuple):
    """A tool's name, the arguments of one call, and its output."""

    name: str
    arguments: dict[str, object]
    output: str


@cache
def load_source_files() -> list[SourceFile]:
    """Return the modules of the standard library, sorted by path."""
    root = Path(sysconfig.get_path("stdlib"))
    paths = sorted(path.relative_to(root) for pattern in ("*.py", "*/*.py") for path in root.glob(pattern))
    files = (
        SourceFile(path.as_posix(), (root / path).read_text("utf-8", errors="replace").splitlines())
        for path in paths
        if _EXCLUDED_DIRECTORIES.isdisjoint(path.parts)
    )
    return [file for file in files if len(file.lines) >= _MIN_LINE_COUNT]


def generate_tool_call(rng: random.Random, size: int) -> ToolCall:
    """Return a read, an edit, a search or a build, with about `size` bytes of source code or output."""
    files = load_source_files()
    (file,) = rng.choices(files, [len(file.lines) for file in files])
    line_count = size // _AVERAGE_LINE_BYTES + 1
    start = rng.randrange(max(len(file.lines) - line_count, 1))
    lines = list(enumerate(file.lines[start : start + line_count], start + 1))
    match rng.choice(("read", "read", "read", "edit", "grep", "build")):
        case "read":
            output = "\n".join(f"{number}: {line}" for number, line in lines)
            return ToolCall("read", {"file_path": file.path, "offset": start + 1, "limit": line_count}, output)
        case "edit":
            old, new = ("\n".join(line for _, line in lines[: len(lines) // divisor + 1]) for divisor in (4, 3))
            arguments: dict[str, object] = {"file_path": file.path, "old_string": old, "new_string": new}
            return ToolCall("edit", arguments, f"The file {file.path} has been updated.")
        case "grep":
            matches = [f"{file.path}:{number}:{line}" for number, line in enumerate(file.lines, 1) if "def " in line]
            return ToolCall("grep", {"pattern": "def ", "path": file.path}, "\n".join(matches[:line_count]))
        case _:
            return ToolCall("bash", {"command": f"make check FILE={file.path}"}, _format_build_output(rng, file, lines))


def _format_build_output(rng: random.Random, file: SourceFile, lines: list[tuple[int, str]]) -> str:
    """Return a build's progress lines, a diagnostic for some of the numbered `lines`, and a summary."""
    output = [
        f"[{index + 1}/{len(lines) // 2}] Compiling {rng.choice(load_source_files()).path} ({rng.random():.3f}s)"
        for index in range(len(lines) // 2)
    ]
    for number, line in lines[::5]:
        code = rng.choice(("error: Incompatible types in assignment", "warning: Unused variable", "note: Defined here"))
        output += [f"{file.path}:{number}:{len(line) - len(line.lstrip()) + 1}: {code}", line]
    return "\n".join([*output, f"make: *** [Makefile:{rng.randrange(90)}: check] Error 1"])
