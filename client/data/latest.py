"""Keeping one large result in memory, for as long as what it was made from stays the same."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Latest(Generic[T]):
    """Unlike `functools.lru_cache`, it lets the old result go before it makes the new one."""

    def __init__(self) -> None:
        self._kept: dict[object, T] = {}

    def get(self, key: object, make: Callable[[], T]) -> T:
        if (result := self._kept.get(key)) is None:
            self.forget()
            result = self._kept[key] = make()
        return result

    def forget(self) -> None:
        self._kept.clear()
