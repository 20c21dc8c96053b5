"""Stores a bounded number of sessions in one shard, which has its own tables.

FTS5 cannot erase a term without rewriting its table, so the shard size bounds the cost of purging a session.
"""

import math
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import Any, cast

import msgspec
import zstandard

from pipeline.search.index.extract import ExtractOutcome, IndexPart
from pipeline.search.listing import SessionRow
from pipeline.search.tiers import IndexSource

_MAX_SESSION_COUNT, _MAX_LOG_BYTES = 2000, 64 << 20
# Text is compressed in blocks, because adjacent rows are similar. A snippet decompresses one block.
_BLOCK_ROW_COUNT, _BLOCK_BYTES = 256, 256 << 10
_ROW_FIELDS = (
    *("id", "title", "cwd", "last_prompt_at", "frozen_at", "size", "active_at", "parent", "side", "created_at"),
)
_SESSION_COLUMNS = ("key", "stamp", "place", *_ROW_FIELDS, "outcome", "files")
# A shorter row costs less to index again than to record as a copy.
_MIN_COPY_BYTES = 100
# Row -1 has this token, which no text produces. It shows that the FTS5 table has not been emptied.
_SENTINEL_TOKEN = "§"


class ShardSummary(msgspec.Struct, array_like=True):
    """The values that every search needs. Sessions and rows are numbered from 0, as in `Corpus`."""

    # By session.
    active_at: list[int] = []
    created_at: list[int] = []
    lengths: list[int] = []
    row_counts: list[int] = []
    # By row.
    kinds: bytearray = bytearray()
    length_classes: bytearray = bytearray()
    # A row that repeats an earlier one, as in a fork, is neither indexed nor stored. This maps it to the earlier row.
    original_by_copy: dict[int, int] = {}
    # Sessions that left the tier. Their tokens and text stay until the shard is rebuilt, and are ignored.
    deleted: set[int] = set()
    # Sessions whose logs could not be read completely.
    incomplete: set[int] = set()
    log_bytes: int = 0


def list_shards(database: sqlite3.Connection) -> list["Shard"]:
    """Return the shards in order. Raise sqlite3.DatabaseError if a summary does not match its checksum."""
    shards = []
    rows = database.execute("SELECT no, summary, summary_checksum FROM shards ORDER BY no").fetchall()
    for number, summary, checksum in rows:
        if not isinstance(summary, bytes) or zlib.crc32(summary) != checksum:
            raise sqlite3.DatabaseError(f"the summary of shard {number} does not match its checksum")
        shards.append(Shard(database, number, msgspec.msgpack.decode(summary, type=ShardSummary)))
    return shards


def partition_into_shards(sources: Sequence[IndexSource]) -> list[list[IndexSource]]:
    """Split `sources` into an even number of equal shards, so that parallel builds finish together.

    Sources that fit in one shard stay in one.
    """
    fractions = [max(1 / _MAX_SESSION_COUNT, min(source.row.size / _MAX_LOG_BYTES, 1)) for source in sources]
    if (total := sum(fractions)) <= 1:
        return [list(sources)]
    shard_fraction = total / (2 * math.ceil(total / 2))
    numbers = (preceding // shard_fraction for preceding in accumulate(fractions, initial=0.0))
    return [list(run) for _, run in groupby(sources, key=lambda _: next(numbers))]


class Shard:
    """Reads and writes the FTS5 table, session records and text blocks of one shard."""

    def __init__(self, database: sqlite3.Connection, number: int, summary: ShardSummary) -> None:
        self._execute, self.number, self.summary = database.execute, number, summary
        self._words, self._sessions, self._blocks = (f"{table}_{number}" for table in ("words", "sessions", "blocks"))
        self._execute_many = database.executemany
        self._pending_texts: list[bytes] = []
        self._pending_bytes = 0
        self._row_by_hash: dict[int, int] = {}
        self._has_unsaved_rows = False
        self._cached_block: tuple[int, list[bytes]] = 0, []

    @classmethod
    def create(cls, database: sqlite3.Connection) -> "Shard":
        """Add an empty shard to `database`, and return it."""
        shard = cls._create_tables(database, ShardSummary())
        words = shard._words
        database.execute(f"INSERT INTO {words} ({words}, rank) VALUES ('hashsize', {16 << 20}), ('automerge', 8)")
        database.execute(f"INSERT INTO {words} (rowid, tokens) VALUES (-1, ?)", (_SENTINEL_TOKEN,))
        return shard

    @classmethod
    def _create_tables(cls, database: sqlite3.Connection, summary: ShardSummary) -> "Shard":
        shard = cls(database, database.execute("INSERT INTO shards (summary) VALUES ('')").lastrowid or 0, summary)
        shard._has_unsaved_rows = True
        words, sessions = shard._words, shard._sessions
        for statement in (
            f"CREATE TABLE {sessions} (no INTEGER PRIMARY KEY, {', '.join(_SESSION_COLUMNS)})",
            f"CREATE INDEX {sessions}_by_id ON {sessions} (id)",
            f"CREATE TABLE {shard._blocks} (first_row INTEGER PRIMARY KEY, texts BLOB NOT NULL)",
            f"CREATE VIRTUAL TABLE {words} USING fts5(tokens, content='', columnsize=0, tokenize='ascii')",
        ):
            database.execute(statement)
        return shard

    def copy_into_database(self, database: sqlite3.Connection) -> None:
        """Copy this saved and committed shard into `database`.

        FTS5's shadow tables are copied row by row, as SQLite's `.dump` does.
        """
        copy = self._create_tables(database, self.summary)
        for source, target in zip(self._tables, copy._tables, strict=True):
            rows = self._execute(f"SELECT * FROM {source}")
            database.executemany(f"REPLACE INTO {target} VALUES ({', '.join('?' * len(rows.description))})", rows)
        copy._write_checksum(self._read_checksum())
        copy.save_changes()

    @property
    def _tables(self) -> list[str]:
        return [self._sessions, self._blocks, *(f"{self._words}_{name}" for name in ("data", "idx", "config"))]

    @property
    def session_count(self) -> int:
        """Return the number of sessions, including deleted ones."""
        return len(self.summary.lengths)

    @property
    def is_full(self) -> bool:
        """Return whether the shard has reached its limit of sessions or of log bytes."""
        return self.session_count >= _MAX_SESSION_COUNT or self.summary.log_bytes >= _MAX_LOG_BYTES

    @property
    def is_mostly_deleted(self) -> bool:
        """Return whether deleted sessions account for more than half of the shard's text."""
        lengths, deleted = self.summary.lengths, self.summary.deleted
        return 2 * sum(lengths[number] + 1 for number in deleted) > sum(lengths) + self.session_count

    def add_session(self, source: IndexSource, parts: Iterable[IndexPart], outcome: ExtractOutcome) -> None:
        """Add the `parts` and the row of `source`. `outcome` is read only after `parts` is exhausted."""
        if not self._has_unsaved_rows:
            # Otherwise `save_changes` would record a checksum that matches the damage.
            self.verify_checksum()
            self._has_unsaved_rows = True
        summary, number, first_row = self.summary, self.session_count, len(self.summary.kinds)
        for part in parts:
            self._add_part(part)
        row = source.row
        summary.active_at.append(row.active_at)
        summary.created_at.append(row.created_at or row.active_at)
        summary.lengths.append(outcome.length)
        summary.row_counts.append(len(summary.kinds) - first_row)
        summary.log_bytes += row.size
        if outcome.error:
            summary.incomplete.add(number)
        directory_key = None if source.directory_key == row.cwd else source.directory_key
        # Differences take one byte each.
        details = (_to_differences(outcome.positions), _to_differences(outcome.minutes), outcome.withdrawn)
        values = (
            *(number, source.key, source.stamp, directory_key, *msgspec.structs.astuple(row)[: len(_ROW_FIELDS)]),
            msgspec.msgpack.encode(details),
            msgspec.msgpack.encode(outcome.file_changes) if outcome.file_changes else None,
        )
        self._execute(f"INSERT INTO {self._sessions} VALUES (?{', ?' * (len(values) - 1)})", values)

    def _add_part(self, part: IndexPart) -> None:
        summary, new_rows = self.summary, []
        for row, (tokens, text) in enumerate(zip(part.tokens, part.texts, strict=True), len(summary.kinds)):
            is_long = len(tokens) >= _MIN_COPY_BYTES
            if is_long and (original := self._row_by_hash.setdefault(hash((tokens, text)), row)) != row:
                summary.original_by_copy[row], text = original, b""
            else:
                new_rows.append((row, tokens))
            self._pending_texts.append(text)
            self._pending_bytes += len(text)
        self._execute_many(f"INSERT INTO {self._words} (rowid, tokens) VALUES (?, ?)", new_rows)
        summary.kinds += part.kinds
        summary.length_classes += part.length_classes
        if len(self._pending_texts) >= _BLOCK_ROW_COUNT or self._pending_bytes > _BLOCK_BYTES:
            self._write_block()

    def _write_block(self) -> None:
        first_row = len(self.summary.kinds) - len(self._pending_texts)
        block = msgspec.msgpack.encode(self._pending_texts)
        self._execute(f"INSERT INTO {self._blocks} VALUES (?, ?)", (first_row, self._compressor.compress(block)))
        self._pending_texts, self._pending_bytes = [], 0

    @cached_property
    def _compressor(self) -> zstandard.ZstdCompressor:
        return zstandard.ZstdCompressor(level=3)

    @cached_property
    def _decompress(self) -> Callable[[bytes], bytes]:
        return zstandard.ZstdDecompressor().decompress

    def mark_deleted(self, numbers: Collection[int]) -> None:
        """Mark the sessions `numbers` as deleted. Their rows stay, so that a purge can still find their shard."""
        self.summary.deleted.update(numbers)
        self.summary.incomplete.difference_update(numbers)

    def save_changes(self) -> None:
        """Write the buffered text, the summary and the checksums in the open transaction."""
        if self._pending_texts:
            self._write_block()
        if self._has_unsaved_rows:
            # A savepoint makes FTS5 write the terms that it has buffered.
            self._execute("SAVEPOINT flush_terms")
            self._execute("RELEASE flush_terms")
            self._write_checksum(self._compute_checksum())
        summary = msgspec.msgpack.encode(self.summary)
        sql = "UPDATE shards SET summary = ?, summary_checksum = ? WHERE no = ?"
        self._execute(sql, (summary, zlib.crc32(summary), self.number))

    def verify_checksum(self) -> None:
        """Raise sqlite3.DatabaseError if the words, text or session rows differ from those that were saved.

        FTS5's integrity check cannot tell, since a contentless table has no text to compare its terms with.
        """
        if self._compute_checksum() != self._read_checksum():
            raise sqlite3.DatabaseError(f"the tables of shard {self.number} do not match their checksum")

    def _read_checksum(self) -> int | None:
        row = self._execute("SELECT tables_checksum FROM shards WHERE no = ?", (self.number,)).fetchone()
        return cast(int | None, row[0])

    def _write_checksum(self, checksum: int | None) -> None:
        self._execute("UPDATE shards SET tables_checksum = ? WHERE no = ?", (checksum, self.number))
        self._has_unsaved_rows = False

    def _compute_checksum(self) -> int:
        checksum, encode = 0, msgspec.msgpack.Encoder().encode
        for table in self._tables:
            for row in self._execute(f"SELECT * FROM {table}"):
                checksum = zlib.crc32(encode(row), checksum)
        return checksum

    def drop_tables(self) -> None:
        """Remove the shard and all its tables from the database."""
        for table in (self._words, self._sessions, self._blocks):
            self._execute(f"DROP TABLE {table}")
        self._execute("DELETE FROM shards WHERE no = ?", (self.number,))

    def select_columns(self, columns: str, numbers: Iterable[int] | None = None) -> Iterator[tuple[Any, ...]]:
        """Yield the number and `columns` of the sessions in `numbers`, or of all sessions, including deleted ones."""
        where_clause = "" if numbers is None else f"WHERE no IN ({','.join(map(str, numbers))})"
        return self._execute(f"SELECT no, {columns} FROM {self._sessions} {where_clause}")

    def read_rows(self, numbers: Iterable[int], tier: str) -> Iterator[tuple[int, SessionRow]]:
        """Yield the number and row of each session in `numbers`, labeled with `tier`."""
        for number, *values in self.select_columns(", ".join(_ROW_FIELDS), numbers):
            # Explicit keywords are faster than a dict, and the page reads the row of every match.
            session_id, title, cwd, last_prompt_at, frozen_at, size, active_at, parent, side, created_at = values
            row = SessionRow(
                id=session_id,
                title=title,
                cwd=cwd,
                last_prompt_at=last_prompt_at,
                frozen_at=frozen_at,
                size=size,
                active_at=active_at,
                parent=parent,
                side=bool(side),
                created_at=created_at,
                tier=tier,
            )
            yield number, row

    def read_outcome(self, number: int) -> ExtractOutcome:
        """Return the positions, times and withdrawn messages of session `number`."""
        ((_, details),) = self.select_columns("outcome", [number])
        positions, minutes, withdrawn = msgspec.msgpack.decode(details, type=tuple[list[int], list[int], set[int]])
        return ExtractOutcome(positions=[*accumulate(positions)], minutes=[*accumulate(minutes)], withdrawn=withdrawn)

    def read_file_changes(self, file_name: str) -> Iterator[tuple[int, str | None, dict[str, list[int]]]]:
        """Yield the number, cwd and file changes of each session that changed a path that contains `file_name`."""
        sql = f"SELECT no, cwd, files FROM {self._sessions} WHERE instr(files, ?)"
        for number, cwd, files in self._execute(sql, (file_name.encode(),)):
            yield number, cwd, msgspec.msgpack.decode(files, type=dict[str, list[int]])

    def find_ids_in_range(self, first: str, last: str) -> list[tuple[int, str]]:
        """Return the number and id of each session whose id is between `first` and `last`, inclusive."""
        return self._execute(f"SELECT no, id FROM {self._sessions} WHERE id BETWEEN ? AND ?", (first, last)).fetchall()

    def read_text(self, row: int) -> str:
        """Return the stored text of `row`. Raise sqlite3.DatabaseError if its block is missing."""
        row = self.summary.original_by_copy.get(row, row)
        first_row, texts = self._cached_block
        if not first_row <= row < first_row + len(texts):
            sql = f"SELECT * FROM {self._blocks} WHERE first_row <= ? ORDER BY first_row DESC LIMIT 1"
            for first_row, block in self._execute(sql, (row,)).fetchall():
                self._cached_block = first_row, msgspec.msgpack.decode(self._decompress(block), type=list[bytes])
            first_row, texts = self._cached_block
        if not first_row <= row < first_row + len(texts):
            raise sqlite3.DatabaseError(f"table {self._blocks} has no block with row {row}")
        return texts[row - first_row].decode()

    def find_matching_rows(self, match: str, offset: int) -> list[int]:
        """Return the rows that satisfy the FTS5 expression `match` in ascending order, each plus `offset`.

        They are fetched as one string, which is several times faster than one result row each.
        """
        sql = f"SELECT group_concat(rowid + ?) FROM {self._words} WHERE {self._words} MATCH ?"
        (joined,) = self._execute(sql, (offset, match)).fetchone()
        if not joined:
            return []
        rows = _decode_numbers(f"[{joined}]")
        if copies := self._copies_by_original:
            rows += [offset + copy for row in rows for copy in copies.get(row - offset, ())]
        rows.sort()
        if rows[-1] - offset >= len(self.summary.kinds):
            raise sqlite3.DatabaseError(f"FTS5 table {self._words} has the unknown row {rows[-1] - offset}")
        return rows

    @cached_property
    def _copies_by_original(self) -> dict[int, list[int]]:
        copies: dict[int, list[int]] = {}
        for copy, original in self.summary.original_by_copy.items():
            copies.setdefault(original, []).append(copy)
        return copies

    def verify_sentinel(self) -> None:
        """Raise sqlite3.DatabaseError if the FTS5 table has lost its rows."""
        sql = f"SELECT rowid FROM {self._words} WHERE {self._words} MATCH ?"
        if not self._execute(sql, (_SENTINEL_TOKEN,)).fetchall():
            raise sqlite3.DatabaseError(f"FTS5 table {self._words} has no sentinel row")


_decode_numbers = msgspec.json.Decoder(list[int]).decode


def _to_differences(values: list[int]) -> list[int]:
    return [value - previous for previous, value in pairwise([0, *values])]
