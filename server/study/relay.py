"""The head's journey from site to site."""

from locum.common.protocol.messages import Holding, VisitReply
from locum.common.protocol.summands import classes_digest
from locum.server.study.coordinator import Coordinator
from locum.server.study.fleet import Fleet
from locum.server.study.screening import screen_visit
from locum.server.study.visits import finish_visit, visit_request


def unvisited(coordinator: Coordinator, fleet: Fleet) -> list[str]:
    """The admitted sites that the head has yet to reach.

    In a deployment it also returns to a site that has lost its model, has other new classes than
    the server holds from it, or was last sent another pool.
    """
    roster, state = fleet.roster, coordinator.state
    last = {visit.site: visit for visit in state.history.visits}

    def is_due_again(site: str) -> bool:
        if hello := roster.hellos.get(site):
            has_news = hello.classes and hello.classes != classes_digest(state.offers.get(site, {}))
            if has_news or not hello.has_model:
                return True
        return last[site].pool != state.pool_stamp

    first = [site for site in roster.members if site not in last]
    return first + [
        s for s in roster.members if s in last and not roster.simulated and is_due_again(s)
    ]


def visit(coordinator: Coordinator, fleet: Fleet, site: str) -> None:
    """Send the head to a site. If no good reply comes, the site stays unvisited."""
    hello, bundle = fleet.roster.hellos.get(site), coordinator.state.bundle
    request = visit_request(coordinator, hello.holding if hello else None, site)
    fleet.announce(f"Visit {request.visit}", [site])
    replies = fleet.gather(
        {site: request}, VisitReply, lambda _, reply: screen_visit(reply, bundle, request.visit)
    )
    if site in replies:
        finish_visit(coordinator, site, replies[site])
        fleet.roster.note(site, has_model=True, classes=None, holding=Holding.of(bundle))
