"""Who may speak to a local web server."""

import hmac
from http import HTTPStatus

from locum.common.errors import InputError
from locum.common.system.addresses import is_loopback

MIN_TOKEN_LENGTH = 16


class RefusalError(Exception):
    """Raised in a route, it becomes the reply `{"error": message}` with this status."""

    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status


def check_exposure(host: str, token: str | None) -> None:
    """Refuse to listen beyond this machine without a token, or with a weak one."""
    if token is None and not is_loopback(host):
        raise InputError(
            f"Other machines can reach {host}, so it needs a token. Put one in the variable "
            "LOCUM_TOKEN, or in a file for --token-file."
        )
    if token is not None:
        check_token_form(token)


def check_token_form(token: str) -> None:
    if not (len(token) >= MIN_TOKEN_LENGTH and token.isascii() and token.isprintable()):
        raise InputError(f"A token needs at least {MIN_TOKEN_LENGTH} ASCII characters on one line.")


def check_token(token: str | None, authorization: str) -> None:
    scheme, _, given = authorization.partition(" ")
    if token and not (
        scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode())
    ):
        raise RefusalError(
            "Send the token as 'Authorization: Bearer ...'.", HTTPStatus.UNAUTHORIZED
        )


def check_local(host: str, origin: str | None) -> None:
    """Without a token, a web page from elsewhere must not reach us through the user's browser."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name) or origin not in (None, f"http://{host}", f"https://{host}"):
        raise RefusalError("Open this service as localhost.", HTTPStatus.FORBIDDEN)
