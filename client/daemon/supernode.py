"""Flower's SuperNode, with Locum in the place of its executor."""

import hashlib
import logging
import os
import threading
import time
from dataclasses import replace
from functools import partial

from flwr.app import Context, Message

from locum.client.app import app
from locum.client.daemon.claim import RENEWAL_SECONDS
from locum.client.daemon.link import Link
from locum.client.folder import SiteFolder
from locum.common.flower.envelope import seal
from locum.common.flower.executors import NEVER_CONNECTED, SUPERNODE, ClientExecutor
from locum.common.flower.runtime import Runtime
from locum.common.protocol.messages import Refusal
from locum.common.protocol.version import app_bundle_hash
from locum.common.system.processes import free_port, spawn

log = logging.getLogger(__name__)


class SuperNode:
    def __init__(self, folder: SiteFolder, link: Link) -> None:
        runtime = Runtime(free_port(), folder.run / "secret").with_new_secret()
        command = [
            *SUPERNODE,
            *runtime.flags,
            f"--superlink={link.address}",
            f"--root-certificates={link.trusted}",
            f"--auth-supernode-private-key={folder.key}",
            "--max-retries=3",  # Then we knock again, and can say what is wrong.
        ]
        self._claim = link.claim()
        self.process = spawn(command, os.environ, folder.run / "supernode.log")
        threading.Thread(target=self._renew_claim, daemon=True).start()
        self._executor = ClientExecutor(runtime, partial(respond, folder))

    def serve_one(self) -> bool:
        """Answer the server's next message. False when there is none."""
        return self._executor.serve_one()

    def stop(self) -> None:
        self._executor.close()
        self.process.kill()
        if self.process.wait() == NEVER_CONNECTED:  # A copy of the folder may have been quicker.
            self._claim.drop()

    def _renew_claim(self) -> None:
        while self.process.poll() is None:
            self._claim.renew()
            time.sleep(RENEWAL_SECONDS)


def respond(folder: SiteFolder, message: Message, context: Context, bundle: bytes) -> Message:
    """Run the installed ClientApp. The server's app bundle is compared, and never unpacked."""
    if hashlib.sha256(bundle).hexdigest() == app_bundle_hash():
        return app(message, replace(context, node_config={"dir": str(folder.root)}))
    log.error("The server sent an app that is not Locum's. It was refused, and nothing was run.")
    folder.audit.record("rejected", "server", "app_bundle", bundle)
    return Message(seal(Refusal(problem="foreign_code"), folder.audit, "server"), reply_to=message)
