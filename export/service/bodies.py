"""A request's body, in memory and within the limit."""

from http import HTTPStatus

from starlette.requests import Request

from locum.export.service.protocol import MAX_REQUEST_BYTES, RefusalError


async def read_body(request: Request) -> bytes:
    """A declared length is refused before any of the body is read."""
    too_large = RefusalError(
        f"A request may hold {MAX_REQUEST_BYTES // 2**20} MB.", HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    )
    if request.headers.get("content-encoding", "identity") != "identity":
        raise RefusalError("Send the request uncompressed.", HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise too_large
    return bytes(body)
