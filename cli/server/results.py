"""What a study gives: the shared model, and the report."""

import argparse
import logging
import time

from locum.cli.parsing import add_out
from locum.cli.printing import print_results
from locum.cli.state_folders import Add, server_folder
from locum.common.errors import LocumError

log = logging.getLogger(__name__)


def register(add: Add) -> None:
    add_out(add(export), "BUNDLE", "the .safetensors file to write")

    parser = add(finish)
    parser.add_argument("--no-wait", action="store_true", help="only leave the request")
    parser.add_argument("--again", action="store_true", help="collect the sites' figures anew")


def export(arguments: argparse.Namespace) -> None:
    """Write the current bundle, for a site with no network."""
    from locum.common.data.outputs import check_outputs
    from locum.server.study.checkpoint import current_bundle

    folder = server_folder(arguments)
    check_outputs([arguments.out], [folder.root])
    bundle = current_bundle(folder)
    bundle.save(arguments.out)
    manifest = bundle.manifest
    # A site that keeps its head to itself leaves no trace of its visit.
    visited = f", visited {', '.join(manifest.sites)}" if manifest.sites else ""
    print(f"Wrote {arguments.out}: {manifest.rap_rounds} rounds{visited}.")
    print(f"Sites whose labels are in its pool: {manifest.pool_sites or 'none'}")


def finish(arguments: argparse.Namespace) -> None:
    """End the study: the sites score the models, and the server writes its report."""
    from locum.common.system.files import write_file
    from locum.common.system.state_folders import is_in_use

    folder = server_folder(arguments)
    write_file(folder.finish_request, "")
    if arguments.again:
        folder.finished.unlink(missing_ok=True)
    if not folder.is_finished and (arguments.no_wait or not is_in_use(folder.root)):
        print("Noted. `locum server start` finishes the study.")
        return
    if not folder.is_finished:
        log.info("Waiting for the sites' figures. `locum server status` shows whose.")
    while is_in_use(folder.root) and not folder.is_finished:
        time.sleep(0.5)
    if not folder.is_finished:
        raise LocumError("The server has stopped. `locum server start` finishes the study.")
    print_results(folder.results, folder.report)
