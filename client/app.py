"""The ClientApp."""

from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from locum.client.folder import SiteFolder
from locum.client.site import answer
from locum.common.envelope import seal, unseal
from locum.common.progress import logging_to

app = ClientApp()


@app.query()
@app.train()
def handle(message: Message, context: Context) -> Message:
    folder = SiteFolder(Path(str(context.node_config["dir"])))
    with logging_to(folder.log):
        return Message(seal(answer(folder, unseal(message.content))), reply_to=message)
