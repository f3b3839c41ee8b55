"""`locum serve` and `locum fetch`."""

from pathlib import Path

from locum.cli.flags import Follow, Port, Provider, WebFlags


def serve(
    model: Path,
    /,
    *,
    port: Port = 8000,
    grpc_port: Port | None = None,
    web: WebFlags = WebFlags(),
    follow: Follow = None,
    provider: Provider = None,
) -> None:
    """Serve a page, and the Open Inference Protocol over HTTP and gRPC.

    When the model's file is replaced, the new model takes over.

    Args:
        model: The ONNX model to serve.
        port: The page's port.
        grpc_port: The port for gRPC (default: the next one).
    """
    from locum.export.service import server
    from locum.export.service.live import LiveModel

    token, certificate = web.credentials()
    following = port and (port + 1) % 2**16
    ports = port, following if grpc_port is None else grpc_port
    live = LiveModel(model, provider, follow)
    server.serve(live, web.host, ports, token, certificate)


def fetch(link: Path, model: Path, /, *, provider: Provider = None) -> None:
    """Fetch the model that a site has in use, once.

    The file is replaced only by a model that arrived whole and runs on this machine.

    Args:
        link: The file that `locum site deliver` wrote.
        model: The .onnx file to keep it in.
    """
    from locum.export.delivery import SiteFollower

    is_new = SiteFollower(link, model, provider).fetch()
    print(f"{model} is {'now' if is_new else 'already'} the site's model in use.")
