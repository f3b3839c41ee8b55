"""What a study gives: the shared model, and the report."""

import logging
import time
from pathlib import Path

from locum.cli.flags import ServerState
from locum.cli.printing import print_results
from locum.common.errors import LocumError

log = logging.getLogger(__name__)


def export(*, out: Path, state: ServerState = ServerState()) -> None:
    """Write the current bundle, for a site with no network.

    Args:
        out: The .safetensors file to write.
    """
    from locum.common.data.outputs import check_outputs
    from locum.server.study.checkpoint import current_bundle

    folder = state.open()
    check_outputs([out], [folder.root])
    bundle = current_bundle(folder)
    bundle.save(out)
    manifest = bundle.manifest
    # A site that keeps its head to itself leaves no trace of its visit.
    visited = f", visited {', '.join(manifest.sites)}" if manifest.sites else ""
    print(f"Wrote {out}: {manifest.rap_rounds} rounds{visited}.")
    print(f"Sites whose labels are in its pool: {manifest.pool_sites or 'none'}")


def finish(
    *, no_wait: bool = False, again: bool = False, state: ServerState = ServerState()
) -> None:
    """End the study: the sites score the models, and the server writes its report.

    Args:
        no_wait: Only leave the request.
        again: Collect the sites' figures anew.
    """
    from locum.common.system.files import write_file
    from locum.common.system.state_folders import is_in_use

    folder = state.open()
    write_file(folder.finish_request, "")
    if again:
        folder.finished.unlink(missing_ok=True)
    if not folder.is_finished and (no_wait or not is_in_use(folder.root)):
        print("Noted. `locum server start` finishes the study.")
        return
    if not folder.is_finished:
        log.info("Waiting for the sites' figures. `locum server status` shows whose.")
    while is_in_use(folder.root) and not folder.is_finished:
        time.sleep(0.5)
    if not folder.is_finished:
        raise LocumError("The server has stopped. `locum server start` finishes the study.")
    print_results(folder.results, folder.report)
