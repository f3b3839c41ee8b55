"""Flower's SuperLink as a program, with its Control API closed to the machine's other users.

Flower serves that API on the port of the other two, and asks for no credentials.
"""

import base64
import hmac
import os
from http import HTTPStatus
from pathlib import Path

from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from flwr.superlink import extensions
from flwr.superlink.cli import flower_superlink
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from locum.common.flower import KEY_IN_USE, SECRET_FILE_VARIABLE

# A site signs each call of the first, and each call of the second needs a task's token or secret.
_GUARDED_BY_FLOWER = ("/v1/fleet/", "/v1/runtime/")


def requiring_secret(app: ASGIApp, secret: bytes) -> ASGIApp:
    """Refuse a call without the secret, on every route that Flower does not guard."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_allowed = (
            scope["type"] == "lifespan"
            or scope["path"].startswith(_GUARDED_BY_FLOWER)
            or hmac.compare_digest(
                Headers(scope=scope).get("authorization", "").encode(), b"Bearer " + secret
            )
        )
        answer = app if is_allowed else Response(status_code=HTTPStatus.UNAUTHORIZED)
        await answer(scope, receive, send)

    return guarded


def telling_of_keys_in_use(app: ASGIApp) -> ASGIApp:
    """Give a key that is already connected a status of its own. Flower's is an unknown key's."""

    async def told(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_status(message: Message) -> None:
            if message.get("status") == HTTPStatus.PRECONDITION_FAILED:  # The signature was good.
                key = base64.b64decode(Headers(scope=scope).get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
                if scope["app"].state.linkstate_factory.state().get_node_id_by_public_key(key):
                    message["status"] = KEY_IN_USE
            await send(message)

        is_arrival = scope.get("path") == "/v1/fleet/activate-node"
        await app(scope, receive, send_status if is_arrival else send)

    return told


if __name__ == "__main__":
    ours = (
        Middleware(requiring_secret, Path(os.environ[SECRET_FILE_VARIABLE]).read_bytes()),
        Middleware(telling_of_keys_in_use),
    )
    extensions.get_middleware = lambda: ours  # the hook of Flower's own commercial edition
    flower_superlink()
