"""A stock Flower app: FedAvg over ResNet-18, with a client that computes nothing."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

server_app = ServerApp()
client_app = ClientApp()


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    from torchvision.models import resnet18

    while not list(grid.get_nodes()):
        time.sleep(0.2)
    state = {k: v for k, v in resnet18().state_dict().items() if not k.startswith("fc.")}
    arrays, rounds = ArrayRecord(state), int(context.run_config["rounds"])
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=1, min_available_nodes=1)
    started = time.perf_counter()
    result = strategy.start(grid, arrays, rounds)
    seconds = (time.perf_counter() - started) / rounds
    if len(result.train_metrics_clientapp) == rounds:
        moved = arrays.count_bytes() + result.arrays.count_bytes()
        Path(str(context.run_config["out"])).write_text(json.dumps([seconds, moved]))


@client_app.train()
def train(message: Message, context: Context) -> Message:
    # Flower would not send an unchanged array again.
    given = message.content.array_records["arrays"]
    arrays = ArrayRecord({name: Array(np.asarray(a.numpy() + 1)) for name, a in given.items()})
    reply = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 1})})
    return Message(reply, reply_to=message)
