"""The ServerApp: rounds for as long as the study runs, and beside them the visits."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from locum.server.folder import ServerFolder
from locum.server.study.coordinator import Coordinator
from locum.server.study.fleet import Fleet
from locum.server.study.outcome import finish_study
from locum.server.study.rounds import Rounds
from locum.server.study.telling import Teller
from locum.server.study.visits import Visits

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Each step follows from the checkpoint, and from what the sites say of themselves."""
    folder = ServerFolder(Path(str(context.run_config["dir"])))
    coordinator, fleet = Coordinator(folder), Fleet(grid, folder)
    roster, rounds, visits = fleet.roster, Rounds(coordinator, fleet), Visits(coordinator, fleet)
    teller = Teller(folder, roster, rounds)

    def visit(is_settled: bool = False) -> bool:
        has_work = visits.advance(is_settled)
        teller.tell(rounds.doing or visits.doing or _idle(rounds), fleet.awaited)
        return has_work

    fleet.meanwhile = visit  # so that a site which joins during a round need not wait for its end
    while True:
        fleet.poll()
        coordinator.forget(roster.registry.revoked)
        hellos = {site: hello for site, hello in roster.hellos.items() if site in roster.members}
        coordinator.note_offers({site: hello.classes or {} for site, hello in hellos.items()})
        offered = coordinator.state.history.offered
        coordinator.approve(offered if roster.simulated else roster.registry.approved)
        is_finishing = folder.finish_request.exists()
        is_settled = not rounds.advance(is_finishing)
        if not visit(is_settled) and is_settled and (is_finishing or roster.simulated):
            break
    if not roster.simulated:
        finish_study(fleet, teller)


def _idle(rounds: Rounds) -> str:
    if any(obstacle.is_passing for obstacle in rounds.obstacles):
        return "Waiting for sites"
    return "Open to new sites and labels"
