"""Running the study, and seeing where it stands."""

from locum.cli.flags import MetricsFlags, Port, ServerState
from locum.cli.printing import print_audit, print_lines, print_table


def start(*, metrics: MetricsFlags = MetricsFlags(), state: ServerState = ServerState()) -> None:
    """Run the study, or go on with it, until it is finished."""
    from locum.server.deploy.metrics import server_metrics
    from locum.server.deploy.supervisor import serve

    folder = state.open()
    with metrics.serving(lambda: server_metrics(folder), folder.root):
        serve(folder)
    print(f"The study is finished. Report: {folder.report}")


def systemd(*, state: ServerState = ServerState()) -> None:
    """Print a systemd unit that keeps the server running.

    Save it as /etc/systemd/system/locum-server.service. It runs as the folder's owner.
    """
    from locum.common.system.systemd import unit_text

    folder = state.open()
    reads, ports = [folder.config.source_data], [folder.endpoint.port]
    print(unit_text("server", folder.root, reads, ports=ports), end="")


def status(*, json: bool = False, state: ServerState = ServerState()) -> None:
    """Show the sites, the rounds, whom the study awaits, what went wrong and what to do.

    It warns of a certificate that expires within 30 days.

    Args:
        json: Print JSON.
    """
    from locum.common.report.verdicts import verdict
    from locum.server.deploy.advice import advice
    from locum.server.deploy.status import server_status

    found = server_status(state.open())
    if json:
        print(found.model_dump_json())
        return
    print(f"{found.study}: {found.activity}")
    rejected = sum(not record.accepted for record in found.rounds)
    series = f" in series {found.series}" if found.series > 1 else ""
    print(f"Rounds: {found.rounds_done} of {found.rounds_planned}{series}, {rejected} rejected")
    print(f"The shared model: version {found.version}")
    print(f"Awaiting: {', '.join(found.awaiting) or 'nobody'}\n")
    print_table(
        ["site", "state", "last visit", "verdict", "fingerprint", "version", "rounds", "visits"],
        [
            [
                site.name,
                "connected" if site.connected else site.state,
                site.last_visit,
                verdict(site.gain) if site.gain else None,
                *(site.fingerprint, site.version, site.rounds, site.visits),
            ]
            for site in found.sites
        ],
        text_columns=5,
    )
    if found.batches:
        print("\nThe pool of labels:\n")
        print_table(
            ["batch", "state", "came", "from", "classes", "images"],
            [
                [
                    number,
                    batch.state,
                    "as a secure sum" if batch.secure else "unmasked" if batch.parts else None,
                    ", ".join(batch.parts) or "the source model's file",
                    ", ".join(batch.new_classes) or "the source's",
                    batch.images,
                ]
                for number, batch in enumerate(found.batches, 1)
            ],
            text_columns=5,
        )
    print_lines("What to do", advice(found))
    print_lines("Last errors", found.errors)


def dashboard(*, port: Port = 8100, state: ServerState = ServerState()) -> None:
    """Show the study live in a browser, on this machine alone.

    It opens only with the token in the address that it prints. It changes nothing, and works
    whether or not the server is running.

    Args:
        port: The port on 127.0.0.1. 0 takes a free one.
    """
    from locum.common.web.sign_in import new_token, printable_address
    from locum.server.deploy.dashboard import app

    folder, token = state.open(), new_token()
    server = app.dashboard(folder, port, token)
    address = printable_address(server.url, token, folder.run / "dashboard-address")
    print(f"The dashboard is at {address}", flush=True)
    server.run()


def audit(*, state: ServerState = ServerState()) -> None:
    """Show and verify the log of every message."""
    print_audit(state.open().audit)
