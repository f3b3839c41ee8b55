"""Running the site, and seeing what it does."""

from locum.cli.flags import MetricsFlags, Port, SiteState, WebFlags
from locum.cli.printing import print_audit, print_lines
from locum.cli.site.models import print_model


def console(
    *, port: Port = 8200, web: WebFlags = WebFlags(), state: SiteState = SiteState()
) -> None:
    """Serve the site's console: label images, choose a model, watch for changes, see what leaves.

    It works beside `locum site start`, or alone, and then makes the new models itself. It sends
    nothing to the study's server.

    Args:
        port: The page's port.
    """
    folder = state.open()

    from locum.client.console.server import Console

    site = Console(folder, web.host, port, *web.credentials())
    print(f"The console of {folder.config.name} is at {site.url}", flush=True)
    site.run()


def start(*, metrics: MetricsFlags = MetricsFlags(), state: SiteState = SiteState()) -> None:
    """Run the edge client, until it is stopped."""
    folder = state.open()

    from locum.client.daemon import edge
    from locum.client.daemon.metrics import site_metrics

    with metrics.serving(lambda: site_metrics(folder), folder.root):
        edge.run(folder)


def systemd(*, state: SiteState = SiteState()) -> None:
    """Print a systemd unit that keeps the edge client running.

    Save it as /etc/systemd/system/locum-site.service. It runs as the folder's owner. Print it
    again after you move Locum or a folder, connect a PACS, or change a port.
    """
    from locum.client.daemon.unit import site_unit

    print(site_unit(state.open()), end="")


def status(*, json: bool = False, state: SiteState = SiteState()) -> None:
    """Show the connection, the images, the model in use, and what went wrong.

    Args:
        json: Print JSON.
    """
    from locum.client.daemon.status import site_status
    from locum.client.federation.policy import in_words

    found = site_status(state.open())
    if json:
        print(found.model_dump_json())
        return
    print(f"{found.name}: {found.connection or 'Stopped'}")
    if found.images:
        print(f"Images: {found.images}")
    print(f"Shares: {in_words(found.shares)}")
    print("Model in use:", f"{found.model_in_use}, as {found.model}" if found.model else "none yet")
    if found.problem:
        print_lines("The site cannot adapt at present", [found.problem])
    if found.warning:
        print_lines("The held-out table has a fault", [found.warning])
    if found.rejected:
        print_lines("The latest adaptation was REJECTED", [found.rejected])
    for lines in found.models:
        print_model(lines)
    print_lines("Last errors", found.errors)


def audit(*, state: SiteState = SiteState()) -> None:
    """Show and verify the log of every message."""
    print_audit(state.open().audit)
