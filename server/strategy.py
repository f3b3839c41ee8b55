"""RAP as a Flower strategy."""

from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from locum.common.messages import RoundReply
from locum.server.coordinator import Coordinator
from locum.server.fleet import Fleet
from locum.server.screening import screen_update


class RapStrategy(Strategy):
    """The weights and the round's number live in the coordinator's checkpoint, not in Flower."""

    def __init__(self, coordinator: Coordinator, fleet: Fleet) -> None:
        self._coordinator = coordinator
        self._fleet = fleet

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        nodes = self._fleet.present()
        requests = self._coordinator.round_requests(self._coordinator.study.rap_sites)
        return [self._fleet.message(nodes[site], request) for site, request in requests.items()]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[None, MetricRecord | None]:
        coordinator = self._coordinator
        updates = self._fleet.read(replies, RoundReply)
        for update in updates.values():
            screen_update(
                update,
                coordinator.state.bundle,
                coordinator.next_round or 0,
                coordinator.study.federation.max_update,
            )
        record = coordinator.finish_round(updates)
        return None, MetricRecord({"source-validation": record.validation})

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []  # The sites have no labels.

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        """The coordinator logs each round."""
