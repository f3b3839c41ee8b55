"""Requests' bodies, in bounded memory. A slow sender holds only the bytes that it has sent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from starlette.requests import Request

from locum.common.web.access import RefusalError

# An upload that brings fewer bytes than this in this time has stalled.
STALL_BYTES, STALL_SECONDS = 16 * 2**10, 30
_FULL_BODIES = 8  # the memory for all bodies together, in bodies of the greatest size
_MOST_BYTES = 512 * 2**20  # and at most


class Uploads:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held: dict[object, int] = {}  # bytes by request, the oldest first
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def receiving(self, request: Request) -> AsyncIterator[bytes]:
        """The whole body, which counts against the memory until the block ends."""
        if request.headers.get("content-encoding", "identity") != "identity":
            raise RefusalError("Send the request uncompressed.", HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
        self._check_size(int(request.headers.get("content-length", 0)))
        key = object()
        try:
            yield await self._read(request, key)
        finally:
            self._held.pop(key, None)
            self._freed.set()

    async def _read(self, request: Request, key: object) -> bytes:
        body, clock, counted = bytearray(), asyncio.get_running_loop().time, 0
        try:
            async with asyncio.timeout(STALL_SECONDS) as patience:
                async for chunk in request.stream():
                    body += chunk
                    self._check_size(len(body))
                    if len(body) - counted >= STALL_BYTES:
                        counted = self._held[key] = len(body)
                        patience.reschedule(None)  # The wait for room is not the sender's fault.
                        await self._wait_for_room(key)
                        patience.reschedule(clock() + STALL_SECONDS)
        except TimeoutError as error:
            raise RefusalError(
                "The upload stalled. Send it again.", HTTPStatus.REQUEST_TIMEOUT
            ) from error
        return bytes(body)

    async def _wait_for_room(self, key: object) -> None:
        """The oldest upload never waits, or half-read ones could wait for each other for ever."""
        room = min(_FULL_BODIES * self._max_bytes, _MOST_BYTES)
        while sum(self._held.values()) > room and next(iter(self._held)) is not key:
            self._freed.clear()
            await self._freed.wait()

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise RefusalError(
                f"A request may hold {self._max_bytes / 2**20:g} MB.",
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            )
