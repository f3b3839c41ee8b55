"""The server's ServerApp and the sites' ClientApp, each told where its folder is."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import cast

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from locum.common.errors import InputError
from locum.common.flower.shared_nodes import SharedNodes, site_of
from locum.common.system.offline import is_offline
from locum.common.system.progress import log_to_console, logging_to
from locum.common.system.state_folders import exclusive
from locum.simulations.simulation import Simulation

if not is_offline():
    # Flower loads the apps before it starts Ray, so this is the last moment to stop its probes.
    raise InputError("Flower and Ray would call outside addresses. Use `locum flwr run`.")


def build_server_app(run_config: Mapping[str, object]) -> ServerApp:
    """`run_config` stands in for Flower's, which is empty outside `flwr run`."""
    server = ServerApp()

    @server.main()
    def run_study(grid: Grid, context: Context) -> None:
        from locum.common.report.page import write_report
        from locum.server.app import app
        from locum.simulations.preparation import prepare
        from locum.simulations.scoring import score_simulation

        log_to_console()
        simulation = Simulation.from_run_config({**context.run_config, **run_config})
        with exclusive(simulation.out):
            prepare(simulation)
            sites = cast(Grid, SharedNodes(grid, len(simulation.plan.sites)))
            app(sites, replace(context, run_config={"dir": str(simulation.out)}))
            write_report(
                score_simulation(simulation), simulation.server.results, simulation.server.report
            )

    return server


def build_client_app(run_config: Mapping[str, object]) -> ClientApp:
    client = ClientApp()

    @client.query()
    @client.train()
    def act_as_site(message: Message, context: Context) -> Message:
        from locum.client.app import app

        simulation = _simulation(tuple({**context.run_config, **run_config}.items()))
        folder = simulation.site_folder(simulation.plan.sites[site_of(message)])
        with logging_to(folder.log):
            return app(message, replace(context, node_config={"dir": str(folder.root)}))

    return client


@lru_cache(1)
def _simulation(run_config: tuple[tuple[str, object], ...]) -> Simulation:
    """Kept by a worker, which would otherwise read a study of many sites for each one of them."""
    return Simulation.from_run_config(dict(run_config))


server_app = build_server_app({})
client_app = build_client_app({})
