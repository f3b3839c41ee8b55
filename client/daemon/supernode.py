"""Flower's SuperNode, with Locum in the place of its executor."""

import os
import threading
import time

from locum.client.daemon.claim import RENEWAL_SECONDS
from locum.client.daemon.link import Link
from locum.client.daemon.responder import Responder
from locum.client.daemon.worker import Worker
from locum.client.folder import SiteFolder
from locum.common.flower.executors import NEVER_CONNECTED, SUPERNODE, ClientExecutor
from locum.common.flower.runtime import RuntimeApi
from locum.common.system.processes import free_port, spawn

# glibc then hands each large block back when it is freed, as a message's pieces are.
_RETURN_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**17)}


class SuperNode:
    def __init__(self, folder: SiteFolder, link: Link, worker: Worker) -> None:
        runtime = RuntimeApi(free_port(), folder.run / "secret").with_new_secret()
        command = [
            *SUPERNODE,
            *runtime.flags,
            f"--superlink={link.address}",
            f"--root-certificates={link.trusted}",
            f"--auth-supernode-private-key={folder.key}",
            "--max-retries=3",  # Then we check again, and can say what is wrong.
        ]
        self._claim = link.claim()
        self.process = spawn(command, os.environ | _RETURN_MEMORY, folder.run / "supernode.log")
        threading.Thread(target=self._renew_claim, daemon=True).start()
        self._executor = ClientExecutor(runtime, Responder(folder.root, worker))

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
