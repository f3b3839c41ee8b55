"""The ServerApp: RAP rounds, then the pool and the head's journey from site to site."""

import time
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from locum.server.folder import ServerFolder
from locum.server.study import relay
from locum.server.study.coordinator import Coordinator
from locum.server.study.fleet import POLL_SECONDS, Fleet
from locum.server.study.outcome import finish_study
from locum.server.study.pooling import Pooling
from locum.server.study.rounds import end_rap
from locum.server.study.strategy import RapStrategy

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    folder = ServerFolder(Path(str(context.run_config["dir"])))
    coordinator, fleet = Coordinator(folder), Fleet(grid, folder)
    strategy, pooling = RapStrategy(coordinator, fleet), Pooling(coordinator, fleet)
    while _advance(coordinator, fleet, strategy, pooling):
        pass


def _advance(
    coordinator: Coordinator, fleet: Fleet, strategy: RapStrategy, pooling: Pooling
) -> bool:
    """Take the study's next step, which follows from the checkpoint alone. False at its end."""
    roster = fleet.roster
    roster.refresh()
    coordinator.forget(roster.registry.revoked)
    offered = coordinator.state.history.offered
    coordinator.approve(offered if roster.simulated else roster.registry.approved)
    history = coordinator.state.history
    finishing = coordinator.folder.finish_request.exists()
    arrived = roster.hellos.keys() | roster.registry.dismissed
    missing = [site for site in coordinator.study.required_sites if site not in arrived]
    late = [site for site in roster.members if site not in arrived and roster.is_expected(site)]
    unvisited = relay.unvisited(coordinator, fleet)

    if missing and not (history.rounds or history.visits or finishing):
        fleet.announce("Waiting for the required sites", missing)
    elif coordinator.next_round and not finishing:
        strategy.try_round(coordinator.next_round)
    elif not history.rap_ended:
        end_rap(coordinator)
    elif late:  # They may have labels, and the pool goes before the visits.
        fleet.announce("Waiting for the sites to connect", late)
    elif pooling.is_due:
        pooling.collect()
    elif site := next(filter(roster.is_expected, unvisited), None):
        relay.visit(coordinator, fleet, site)
        return True  # The next site need not wait.
    elif roster.simulated:
        return False
    elif finishing:
        finish_study(coordinator, fleet)
        return False
    else:
        fleet.announce("Open to sites that join later", unvisited)
    time.sleep(POLL_SECONDS)
    return True
