"""The ServerApp: RAP rounds, then the head's journey from site to site."""

import time
from pathlib import Path

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp

from locum.common.messages import VisitReply
from locum.server.coordinator import Coordinator
from locum.server.fleet import REPLY_TIMEOUT, Fleet
from locum.server.folder import ServerFolder
from locum.server.screening import screen_visit
from locum.server.strategy import RapStrategy

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    coordinator = Coordinator(ServerFolder(Path(str(context.run_config["dir"]))))
    fleet = Fleet(grid)
    while len(fleet.present()) < len(coordinator.study.sites):
        time.sleep(0.2)
    strategy = RapStrategy(coordinator, fleet)
    while coordinator.next_round:
        strategy.start(grid, ArrayRecord(), num_rounds=1, timeout=REPLY_TIMEOUT)
    coordinator.end_rap()
    for site in coordinator.study.sites:
        if site.name not in coordinator.state.history.visited:
            request = fleet.message(fleet.present()[site.name], coordinator.visit_request())
            replies = grid.send_and_receive([request], timeout=REPLY_TIMEOUT)
            reply = fleet.read(replies, VisitReply)[site.name]
            screen_visit(reply, coordinator.state.bundle, coordinator.next_visit)
            coordinator.finish_visit(site.name, reply)
