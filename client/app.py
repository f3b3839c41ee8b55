"""The ClientApp."""

import logging
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from locum.client.federation.answers import answer
from locum.client.folder import SiteFolder
from locum.common.flower.envelope import seal, unseal
from locum.common.protocol.messages import MessageError, Refusal, Reply

log = logging.getLogger(__name__)

app = ClientApp()


@app.query()
@app.train()
def handle(message: Message, context: Context) -> Message:
    folder = SiteFolder(Path(str(context.node_config["dir"])))
    reply = reply_to(folder, message.content)
    return Message(seal(reply, folder.audit, "server"), reply_to=message)


def reply_to(folder: SiteFolder, request: RecordDict) -> Reply:
    """The app's work, which a running site has its worker process do."""
    try:
        return answer(folder, unseal(request, folder.audit, "server"))
    except MessageError as error:
        log.error("Refused a message from the server: %s", error)
        return Refusal(problem="failed")
