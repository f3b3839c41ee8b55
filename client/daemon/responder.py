"""Getting the server's messages answered, in the worker process."""

import hashlib
import logging
from contextlib import suppress
from functools import partial
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

from flwr.app import Array, Message, MessageType, RecordDict

from locum.client.daemon.worker import Worker
from locum.client.folder import SiteFolder
from locum.common.errors import LocumError
from locum.common.protocol.version import app_bundle_hash
from locum.common.system.digests import files_stamp

log = logging.getLogger(__name__)

# Once it is hashed, an array keeps views of its data, which do not pickle.
ForkingPickler.register(Array, lambda a: (Array, (a.dtype, a.shape, a.stype, a.data)))


class Responder:
    """The server greets a site every minute. While nothing changes, the last answer is repeated."""

    def __init__(self, root: Path, worker: Worker) -> None:
        self._root, self._worker = root, worker
        self._hello: tuple[object, RecordDict] | None = None  # with all that it followed from

    def __call__(self, message: Message, bundle: bytes) -> Message:
        """The reply to a message that came with this app bundle."""
        state = None
        if message.metadata.message_type == MessageType.QUERY:
            with suppress(LocumError, OSError):  # The worker reports faulty settings.
                state = message.content.object_id, bundle, _stamp(SiteFolder(self._root))
        if self._hello and self._hello[0] == (state, self._worker.calls):
            return Message(self._hello[1], reply_to=message)
        reply, kind = self._worker.call(partial(respond, self._root, message.content, bundle))
        self._hello = ((state, self._worker.calls), reply) if state and kind == "hello" else None
        return Message(reply, reply_to=message)


def respond(root: Path, request: RecordDict, bundle: bytes) -> tuple[RecordDict, str]:
    """The sealed reply and its kind. The server's app bundle is compared, and never unpacked."""
    from locum.client.app import reply_to  # These import PyTorch.
    from locum.common.flower.envelope import seal
    from locum.common.protocol.messages import Refusal

    folder = SiteFolder(root)
    if hashlib.sha256(bundle).hexdigest() == app_bundle_hash():
        reply = reply_to(folder, request)
    else:
        log.error("The server sent an app that is not Locum's. It was refused, and not run.")
        folder.audit.record("rejected", "server", "app_bundle", bundle)
        reply = Refusal(problem="foreign_code")
    return seal(reply, folder.audit, "server"), reply.kind


def _stamp(folder: SiteFolder) -> str:
    """Of the files that a greeting reads, and that another process may change."""
    settings = folder.config_file, folder.policy_file, folder.key, folder.peers
    tables = folder.config.labels, folder.config.eval_labels
    return files_stamp(*settings, *tables, folder.store.path, folder.extractor, folder.received)
