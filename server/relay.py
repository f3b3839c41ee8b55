"""The head's journey from site to site."""

from locum.common.messages import VisitReply
from locum.server.coordinator import Coordinator
from locum.server.fleet import Fleet
from locum.server.screening import screen_visit


def unvisited(coordinator: Coordinator, fleet: Fleet) -> list[str]:
    """The admitted sites that the head has yet to reach, or that have lost their model."""
    visited = coordinator.state.history.visited
    bare = {site for site, hello in fleet.roster.hellos.items() if not hello.has_model}
    return [site for site in fleet.roster.members if site not in visited or site in bare]


def visit(coordinator: Coordinator, fleet: Fleet, site: str) -> None:
    """Send the head to a site. If no good reply comes, the site stays unvisited."""
    request, bundle = coordinator.visit_request(), coordinator.state.bundle
    fleet.announce(f"Visit {request.visit}", [site])
    replies = fleet.gather(
        {site: request}, VisitReply, lambda reply: screen_visit(reply, bundle, request.visit)
    )
    if site in replies:
        coordinator.finish_visit(site, replies[site])
        fleet.roster.hellos[site] = fleet.roster.hellos[site].model_copy(update={"has_model": True})
