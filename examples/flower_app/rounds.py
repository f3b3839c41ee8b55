"""Locum's rounds in an ordinary Flower app. After `locum demo`, from the project's folder:

locum flwr run examples/flower_app --stream --federation-config num-supernodes=3 --run-config \
  "source='$PWD/out/demo/source.safetensors' data='$PWD/out/demo/data' out='$PWD/rounds'"
"""

from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

import locum
import locum.flower

server = ServerApp()
client = ClientApp()


@server.main()
def run_rounds(grid: Grid, context: Context) -> None:
    config = context.run_config
    source, sites = locum.load(config["source"]), len(config["sites"].split(","))
    strategy = locum.flower.RapStrategy(
        source, Path(config["data"], "source"), min_train_nodes=sites, min_available_nodes=sites
    )
    strategy.start(grid, strategy.arrays, num_rounds=config["rounds"])
    strategy.model.save(config["out"])


@client.train()
def take_part(message: Message, context: Context) -> Message:
    config = context.run_config
    site = config["sites"].split(",")[context.node_config["partition-id"]]
    return locum.flower.train(message, config["source"], Path(config["data"], site))
