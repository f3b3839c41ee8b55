"""Fetching the model that a site has in use."""

import hashlib
import http.client
import ssl
from contextlib import closing
from http import HTTPStatus
from pathlib import Path

from locum.common.config import read_stored
from locum.common.data.outputs import check_outputs
from locum.common.errors import InputError, LocumError
from locum.common.protocol.delivery import MODEL_PATH, WorkstationLink
from locum.common.system.digests import RememberedDigest
from locum.common.system.files import replacing
from locum.export.predictor import Predictor

_PATIENCE_SECONDS = 20
_MAX_MODEL_BYTES = 2**31  # which is protobuf's own limit
_NEW_LINK = "Get a new link from `locum site deliver`."


class NoModelError(LocumError):
    """The site answers and accepts the link, but has put no model into use."""


class SiteFollower:
    """Keeps a file equal to the site's model in use. Any failure leaves the file as it was."""

    def __init__(self, link: Path, model: Path, provider: str | None = None) -> None:
        self._link = read_stored(WorkstationLink, link)
        self._model, self._provider = model, provider
        if model.exists() and model.suffix.lower() != ".onnx":
            raise InputError(f"The site's model would replace {model}. Name an .onnx file.")
        check_outputs([model], [link])
        self._site = f"The site {self._link.site} at {self._link.host}, port {self._link.port},"
        self._own_digest = RememberedDigest()
        self._unusable: dict[str, str] = {}  # why the last such model was refused, by its ETag
        # The site's own certificate is the only one trusted, so its name adds nothing.
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.check_hostname = False
        try:
            self._tls.load_verify_locations(cadata=self._link.certificate)
        except (ssl.SSLError, ValueError, TypeError) as error:
            raise InputError(f"The certificate in {link} is damaged. {_NEW_LINK}") from error

    def fetch(self) -> bool:
        """Whether there was a new model, which is now in the file."""
        known = list(self._unusable)
        if self._model.exists():
            with self._model.open("rb") as file:
                known.append(f'"{self._own_digest.of(file)}"')
        tag, content = self._ask(known)
        if tag in self._unusable:
            raise LocumError(self._unusable[tag])
        if tag in known:
            return False
        if tag != f'"{hashlib.sha256(content).hexdigest()}"':
            raise LocumError(f"{self._site} sent a model that did not arrive whole.")
        with replacing(self._model) as scratch:
            scratch.write_bytes(content)
            try:
                Predictor(scratch, self._provider)
            except LocumError as error:
                cause = str(error).replace(str(scratch), "Its file")
                self._unusable = {tag: f"{self._site} has an unusable model. {cause}"}
                raise LocumError(self._unusable[tag]) from error
        return True

    def _ask(self, known: list[str]) -> tuple[str, bytes]:
        """The model's ETag, and its bytes unless it is `known`. It uses no proxy."""
        link = self._link
        headers = {"Authorization": f"Bearer {link.token}", "If-None-Match": ", ".join(known)}
        connection = http.client.HTTPSConnection(
            link.host, link.port, timeout=_PATIENCE_SECONDS, context=self._tls
        )
        try:
            with closing(connection):
                connection.request("GET", MODEL_PATH, headers=headers)
                reply = connection.getresponse()
                if reply.status == HTTPStatus.NOT_FOUND:
                    raise NoModelError(f"{self._site} has no model in use yet.")
                if reply.status == HTTPStatus.UNAUTHORIZED:
                    raise LocumError(
                        f"{self._site} no longer accepts this workstation's link. {_NEW_LINK}"
                    )
                if reply.status not in (HTTPStatus.OK, HTTPStatus.NOT_MODIFIED):
                    raise LocumError(f"{self._site} answered with error {reply.status}.")
                if reply.length is None or reply.length > _MAX_MODEL_BYTES:
                    raise LocumError(f"{self._site} offered a file that is too large for a model.")
                return reply.getheader("ETag", ""), reply.read()
        except ssl.SSLCertVerificationError as error:
            raise LocumError(
                f"{self._site} showed a certificate that is not the one in this workstation's "
                f"link. Either its secrets were renewed, or another machine answered. {_NEW_LINK}"
            ) from error
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or "the connection broke off"
            raise LocumError(
                f"{self._site} cannot be reached ({cause}). Check that `locum site start` runs "
                "there, and that no firewall is between."
            ) from error
