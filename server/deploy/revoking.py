"""What revoking a site would cost the study, for the coordinator to see first."""

from locum.server.deploy.registry import known_site, read_registry
from locum.server.folder import ServerFolder
from locum.server.study.checkpoint import Checkpoint


def what_revoking_drops(folder: ServerFolder, name: str) -> list[str]:
    """The contributions that the server would lose for good, each in a phrase."""
    registry = read_registry(folder)
    name = known_site(folder, registry, name)
    if not folder.checkpoint.exists():
        return []
    state = Checkpoint.load(folder).without(registry.revoked)
    dropped, after = [], state.without({name}).history.batches
    for number, batch in enumerate(state.history.batches, 1):
        if batch == after[number - 1]:
            continue
        others = ", ".join(site for site in batch.parts if site != name)
        dropped.append(
            f"batch {number} of the pool, with {batch.images or 'its'} labelled images"
            + "".join(f" of the class '{new}'" for new in batch.new_classes)
            + (f"; it is one sum, so the labels of {others} in it go too" if others else "")
        )
    if name in state.bundle.site_guides:
        dropped.append("the summaries of its images that it shared")
    return dropped
