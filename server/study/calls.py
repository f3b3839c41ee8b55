"""One message to one node, and the wait for its reply."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

import httpx
from flwr.app import Message
from flwr.serverapp import Grid

from locum.common.errors import LocumError
from locum.common.flower.envelope import seal, unseal
from locum.common.model.tensors import TensorError
from locum.common.protocol.audit import AuditLog
from locum.common.protocol.messages import (
    HelloRequest,
    MessageError,
    Problem,
    Refusal,
    Reply,
    Request,
)
from locum.common.protocol.secure_sum.offers import SumError

R = TypeVar("R", bound=Reply)

_ABANDONED_PAUSE = 30
_SEE_LOG = "The site's own site.log has the cause"
_CURES: dict[Problem, str] = {
    "too_few_images": "It needs more readable images, which `locum site check` there counts",
    "images_unavailable": "Its image folder is empty or gone, and must be mounted again",
    "foreign_images": "Its images are not of the source's kind, so they train nothing",
    "not_shared": "Its policy.toml does not let that leave, which is the site's choice",
    "unknown_peers": "It must pin the list from `locum server peers`, with `locum site trust`",
    "summed_before": "Beside its earlier sums, this one would give a site away",
    "foreign_code": "It runs another version of Locum. `locum site check` there says which",
}


class CallError(Exception):
    """What a site did wrong. It holds no text from the site, which could name a patient."""

    def __init__(self, reason: str, problem: Problem | None = None) -> None:
        super().__init__(reason)
        self.problem = problem


class Call:
    """Waits in a thread, since Flower blocks for hours on a reply whose sender died mid-upload."""

    def __init__(
        self, grid: Grid, audit: AuditLog, node: int, site: str, request: Request, life: float
    ) -> None:
        """Flower keeps the message, and takes a reply to it, for `life` seconds."""
        self._audit = audit
        self._site = site
        self._started = time.monotonic()
        self._reply: Message | None = None
        self._own_fault: Exception | None = None
        self._abandoned = False
        self.done_at: float | None = None
        kind = "query" if isinstance(request, HelloRequest) else "train"
        message = Message(seal(request, audit, site), node, kind, ttl=life)
        ids = list(grid.push_messages([message]))
        if not ids:
            raise LocumError(f"Flower's SuperLink would not take the message for {site}.")
        threading.Thread(target=self._wait, args=(grid, ids, life), daemon=True).start()

    @property
    def age(self) -> float:
        return time.monotonic() - self._started

    @property
    def is_answered(self) -> bool:
        """By the site. Flower answers with an error for a node that has gone."""
        return self._reply is not None and self._reply.has_content()

    def open(self, kind: type[R], screen: Callable[[R], None]) -> R:
        """The reply of a call that is done, if it is of this kind and passes `screen`."""
        if fault := self._own_fault:
            raise LocumError(
                f"This server could not fetch the reply of {self._site} from its own SuperLink "
                f"({type(fault).__name__})."
            ) from fault
        if self._reply is not None and not self.is_answered:
            raise CallError("gave no whole reply: it was cut off, or has stopped")
        try:
            if self._reply is None:
                raise MessageError("Flower could not make a message of it")
            content = unseal(self._reply.content, self._audit, self._site)
            if isinstance(content, Refusal):
                cure = _CURES.get(content.problem, _SEE_LOG)
                reason = f"could not do its part ({content.problem}). {cure}"
                raise CallError(reason, content.problem)
            if not isinstance(content, kind):
                raise MessageError("it is not of the kind that was asked for")
            screen(content)
        except (MessageError, TensorError, SumError) as error:
            self._audit.record("rejected", self._site, kind.model_fields["kind"].default)
            raise CallError(
                f"sent a reply that is rejected: {error}. If that goes on, have `locum site check` "
                "run there, or revoke the site"
            ) from error
        return content

    def abandon(self) -> None:
        """A reply that still comes is never read."""
        if self.done_at is None and not self._abandoned:
            self._audit.record("abandoned", self._site, "reply")
        self._abandoned = True

    def _wait(self, grid: Grid, ids: list[str], life: float) -> None:
        """An abandoned reply is fetched too, since only that frees the SuperLink's copy of it."""
        pause = 0.02
        try:
            while self._reply is None and self.age < life:
                time.sleep(pause)
                self._reply = next(iter(grid.pull_messages(ids)), None)
                pause = min(1.2 * pause, _ABANDONED_PAUSE if self._abandoned else 1.0)
        except (httpx.TransportError, MemoryError, OSError) as error:
            self._own_fault = error
        except Exception:  # Flower could not make a message of what came.
            self._reply = None
        self.done_at = time.monotonic()
