"""What a registry needs of a database."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from modeldeed_registry.store.tables import Session, Tables

WAIT_SECONDS = 30
"""For a connection, or for another writer."""
CONNECTIONS = 8


class Store(ABC):
    """Safe to share between threads. Every failure of the database leaves as StorageFailed."""

    @contextmanager
    def reading(self) -> Iterator[Tables]:
        """One snapshot of what is durable. It waits for no writer."""
        with self._transaction(write=False) as session:
            yield Tables(session)

    @contextmanager
    def writing(self) -> Iterator[Tables]:
        """Writers take turns, across processes too. Once this exits without an error, the writes are on disk."""
        with self._transaction(write=True) as session:
            yield Tables(session)

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _transaction(self, *, write: bool) -> AbstractContextManager[Session]: ...
