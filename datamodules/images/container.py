"""A file that holds many pictures, and reading them from it in bounded memory."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path

RECENT_BYTES = 64 * 2**20


class Container(ABC):
    path: Path
    numbers: dict[str, int]  # Each member's name, and where it comes in the file.

    @abstractmethod
    def start_for(self, number: int) -> int:
        """The last member, up to that one, at which reading can begin."""

    @abstractmethod
    def stream(self, start: int) -> Iterator[bytes]:
        """The contents of that member and of those after it. Raises DataError if the file is damaged."""


class Cursor:
    """Reads forwards and remembers the latest members, because threads ask for them slightly out of order."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._stream: Iterator[bytes] = iter(())
        self._next = 0
        self._recent: OrderedDict[int, bytes] = OrderedDict()
        self._size = 0

    def read(self, number: int) -> bytes:
        if number not in self._recent:
            if not (start := self._container.start_for(number)) < self._next <= number:
                self._stream, self._next = self._container.stream(start), start
            first, self._next = self._next, 0  # A stream that fails is not used again.
            for at in range(first, number + 1):
                self._remember(at, next(self._stream))
            self._next = number + 1
        return self._recent[number]

    def _remember(self, number: int, content: bytes) -> None:
        self._size += len(content) - len(self._recent.pop(number, b""))
        self._recent[number] = content
        while self._size > RECENT_BYTES and len(self._recent) > 1:
            self._size -= len(self._recent.popitem(last=False)[1])
