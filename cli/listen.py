"""`locum listen`."""

from pathlib import Path

from locum.cli.flags import Follow, Provider


def listen(
    model: Path,
    settings: Path,
    /,
    *,
    dir: Path = Path("locum-listen"),
    follow: Follow = None,
    provider: Provider = None,
) -> None:
    """Receive images from a PACS, and send a Structured Report back for each.

    When the model's file is replaced, the new model takes over.

    Args:
        model: The ONNX model to run.
        settings: A TOML file with the tables `[pacs]` and `[reports]`.
        dir: The folder where images wait for their reports.
    """
    from locum.common.config import read_toml, validate
    from locum.common.pacs.settings import WorkstationSettings
    from locum.export import pacs_reports
    from locum.export.service.live import LiveModel

    pacs = validate(WorkstationSettings, read_toml(settings), settings)
    live = LiveModel(model, provider, follow)
    pacs_reports.listen(live, pacs, settings.parent, dir)
