"""Running the study, and seeing where it stands."""

import argparse

from locum.cli.printing import print_audit, print_lines, print_table
from locum.cli.state_folders import Add, server_folder
from locum.cli.web_flags import port


def register(add: Add) -> None:
    add(start)
    add(systemd)
    add(status).add_argument("--json", action="store_true", help="print JSON")
    add(dashboard).add_argument(
        "--port",
        type=port,
        default=8100,
        help="the port on 127.0.0.1 (default: 8100; 0 takes a free one)",
    )
    add(audit)


def start(arguments: argparse.Namespace) -> None:
    """Run the study, or go on with it, until it is finished."""
    from locum.server.deploy.supervisor import serve

    folder = server_folder(arguments)
    serve(folder)
    print(f"The study is finished. Report: {folder.report}")


def systemd(arguments: argparse.Namespace) -> None:
    """Print a systemd unit that keeps the server running.

    Save it as /etc/systemd/system/locum-server.service. It runs as the folder's owner.
    """
    from locum.common.system.systemd import unit_text

    folder = server_folder(arguments)
    reads, ports = [folder.config.source_data], [folder.endpoint.port]
    print(unit_text("server", folder.root, reads, ports=ports), end="")


def status(arguments: argparse.Namespace) -> None:
    """Show the sites, the rounds, whom the study awaits, what went wrong and what to do.

    It warns of a certificate that expires within 30 days.
    """
    from locum.common.report.verdicts import verdict
    from locum.server.deploy.advice import advice
    from locum.server.deploy.status import server_status

    found = server_status(server_folder(arguments))
    if arguments.json:
        print(found.model_dump_json())
        return
    print(f"{found.study}: {found.activity}")
    rejected = sum(not record.accepted for record in found.rounds)
    print(f"Rounds: {found.rounds_done} of {found.rounds_planned}, {rejected} rejected")
    print(f"Awaiting: {', '.join(found.awaiting) or 'nobody'}\n")
    print_table(
        ["site", "state", "last visit", "verdict", "fingerprint", "rounds", "visits"],
        [
            [
                site.name,
                "connected" if site.connected else site.state,
                site.last_visit,
                verdict(site.gain) if site.gain else None,
                *(site.fingerprint, site.rounds, site.visits),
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


def dashboard(arguments: argparse.Namespace) -> None:
    """Show the study live in a browser, on this machine alone.

    It changes nothing, and works whether or not the server is running.
    """
    from locum.server.deploy.dashboard import app

    server = app.dashboard(server_folder(arguments), arguments.port)
    print(f"The dashboard is at {server.url}", flush=True)
    server.run()


def audit(arguments: argparse.Namespace) -> None:
    """Show and verify the log of every message."""
    print_audit(server_folder(arguments).audit)
