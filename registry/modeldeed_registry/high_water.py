"""The largest checkpoint that ever left a registry, kept where restoring its database does not take it back."""

import fcntl
import os
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from modeldeed_protocol.checkpoints import EMPTY, Checkpoint, LogKey
from modeldeed_protocol.errors import Damaged, Invalid
from modeldeed_protocol.notes import decode_text
from modeldeed_registry import durable
from modeldeed_registry.errors import StorageFailed

SECTOR_BYTES = 512
"""Any checkpoint fits, so one write in place replaces it whole, and needs no more room on a full disk."""


class HighWater:
    """Servers on one machine can share the file. Without a file, the mark lasts as long as the process."""

    def __init__(self, key: LogKey, path: Path | None = None) -> None:
        self._key, self._mark, self._content = key, EMPTY, b""
        self._lock, self._descriptor, self._has_failed = threading.Lock(), None, False
        if path:
            durable.make_private_folder(path.parent)
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if path:
                durable.sync(path.parent)
            self.checkpoint()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    @property
    def known(self) -> Checkpoint:
        """As this process last saw it, without waiting for a write."""
        return self._mark

    def checkpoint(self) -> Checkpoint:
        with self._current():
            return self._mark

    def raise_to(self, note: str, checkpoint: Checkpoint, *, over: Collection[Checkpoint] | None) -> bool:
        """Whether the checkpoint is now the mark, and on disk. It replaces only one of `over`, or with None any."""
        with self._current():
            if self._content and self._mark == checkpoint:
                return True
            if over is not None and self._mark not in over:
                return False
            content = note.encode().ljust(SECTOR_BYTES)
            self._write(content)
            self._mark, self._content = checkpoint, content
            return True

    def _write(self, content: bytes) -> None:
        if self._descriptor is not None:
            if os.pwrite(self._descriptor, content, 0) != len(content):
                raise OSError(0, "a short write")
            os.fsync(self._descriptor)
        self._has_failed = False

    @contextmanager
    def _current(self) -> Iterator[None]:
        with self._lock:
            if self._descriptor is None:
                yield
                return
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            try:
                if (content := os.pread(self._descriptor, SECTOR_BYTES, 0)) != self._content:
                    found = self._parse(content)
                    if self._has_failed:
                        # After a failed fsync the kernel takes the page for clean, and a second would write nothing.
                        self._write(content)
                    else:
                        # Whoever wrote it may have died before their fsync.
                        os.fsync(self._descriptor)
                    self._mark, self._content = max(found, self._mark, key=lambda mark: mark.size), content
                yield
            except OSError as error:
                self._has_failed = True
                raise StorageFailed(f"the high-water file failed ({error.strerror})", "try again later") from error
            finally:
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def _parse(self, content: bytes) -> Checkpoint:
        try:
            return Checkpoint.open(decode_text(content).rstrip(" "), self._key)
        except Invalid as error:
            raise Damaged(
                "the high-water file is damaged, or is another log's",
                "name this log's file with --high-water; delete it only if the database is surely the latest",
            ) from error
