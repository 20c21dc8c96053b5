"""The baseline of the benchmark: one process that reads, hashes and decompresses every log of a home once."""

import hashlib
import sys
from pathlib import Path

import zstandard

if __name__ == "__main__":
    decompressor, raw_bytes = zstandard.ZstdDecompressor(), 0
    for path in Path(sys.argv[1]).glob("sessions/*/*/*.zstd"):
        content = path.read_bytes()
        hashlib.sha256(content).digest()
        reader = decompressor.stream_reader(content, read_across_frames=True)
        while chunk := reader.read(1 << 18):
            raw_bytes += len(chunk)
    print(raw_bytes)
