"""`site check`: everything that a site needs, with the cure for each problem."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

import httpx

from locum.client.adapt.unlabelled import MIN_IMAGES
from locum.client.daemon.link import Link, check_protocol
from locum.client.data import image_folder
from locum.client.data.case_mix import class_shares
from locum.client.data.holdout import check_holdout
from locum.client.data.identity import file_digest
from locum.client.data.labels import read_site_labels
from locum.client.data.pacs_feed import check_inbox, receiving_images
from locum.client.federation.policy import in_words
from locum.client.federation.trust import check_peers
from locum.client.folder import SiteFolder
from locum.client.store.models import ModelStore
from locum.common.data.errors import ImageError
from locum.common.data.form import ANY
from locum.common.data.images import read_images
from locum.common.data.text import match_classes
from locum.common.errors import LocumError
from locum.common.model.computing import choose_device
from locum.common.model.loading import load_shared
from locum.common.protocol.version import FLOWER_HEADER, PROTOCOL
from locum.common.system.progress import track
from locum.common.system.state_folders import FolderInUseError, exclusive

MIN_FREE_BYTES = 2 * 2**30
# Flower's window for the time stamp of a signed call.
MAX_SECONDS_AHEAD, MAX_SECONDS_BEHIND = 5, 305
_SAMPLE = 500


class Finding(NamedTuple):
    subject: str
    passed: bool
    detail: str


def check_site(folder: SiteFolder) -> Iterator[Finding]:
    yield Finding("settings", True, f"this is {folder.config.name}")
    for subject, check in {
        "policy": _policy,
        "images": _images,
        "pacs": _pacs,
        "labels": _labels,
        "classes": _classes,
        "model": _model,
        "device": _device,
        "disk": _disk,
    }.items():
        yield _attempt(subject, partial(check, folder))
    try:
        link = Link(folder)
        headers = link.server_headers()
    except LocumError as error:
        yield Finding("server", False, f"{error} The clock, versions and key are not checked.")
        return
    yield Finding("server", True, f"{link.address} has a valid certificate for its name")
    yield _attempt("clock", partial(_clock, headers))
    yield _attempt("versions", partial(_versions, headers))
    yield _attempt("key", partial(_key, folder, link))


def _attempt(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, check())
    except LocumError as error:
        return Finding(subject, False, str(error))


def _policy(folder: SiteFolder) -> str:
    if folder.root.stat().st_mode & 0o077:
        raise LocumError(f"Other users can open {folder.root}. Run chmod 700 on it.")
    policy = folder.policy()
    if {"updates", "statistics"} & set(policy.shared):
        check_peers(folder, policy, {})
    return f"shares {in_words(policy.shared)}"


def _images(folder: SiteFolder) -> str:
    try:
        paths = list(image_folder.scan(folder, waits=False))
    except image_folder.ImagesUnavailableError as error:
        cure = "" if folder.config.images.exists() else " Mount it, or mend the path in site.toml."
        raise LocumError(f"{error}{cure}") from error
    sample = paths[:: len(paths) // _SAMPLE + 1]
    images = track(read_images(sample, ANY), "Reading images", len(sample))
    errors = [image for image in images if isinstance(image, ImageError)]
    found = f"{len(paths)} to adapt on"
    if errors:
        found += f"; {len(errors)} of {len(sample)} tried will be left out, such as {errors[0]}"
    if len(sample) - len(errors) < MIN_IMAGES:
        raise LocumError(f"{found}. Add images: adaptation needs {MIN_IMAGES} readable ones.")
    return found


def _pacs(folder: SiteFolder) -> str:
    if (pacs := folder.config.pacs) is None:
        return "none, so images come only through the folder"
    # A client that is running holds the port, and has thereby passed this test.
    with suppress(FolderInUseError), exclusive(folder.root, wait=0), receiving_images(folder):
        pass
    check_inbox(folder)
    kinds, senders = ", ".join(pacs.modalities), ", ".join(pacs.senders)
    return f"{pacs.title} on {pacs.host}, port {pacs.port}, takes {kinds} from {senders}"


def _labels(folder: SiteFolder) -> str:
    config, labels = folder.config, read_site_labels(folder)
    check_holdout(folder)
    patients = len({*labels.teaching.groups, *labels.held_out.groups})
    found = f"{len(labels.teaching)} to learn from and {len(labels.held_out)} held out"
    found += f", of {patients} patients" if patients else ""
    if labels.missing:
        found += f"; {len(labels.missing)} match no image, such as {labels.missing[0].name}"
    if folder.received.exists():
        model = load_shared(folder.received)
        labels.check_classes([*model.classes, *config.new_classes], config.labels)
        if config.case_mix:
            classes = [*model.classes, *config.new_classes, *labels.teaching.classes]
            class_shares(config.case_mix, list(dict.fromkeys(match_classes(classes, classes))))
    elif classes := list(labels.table.classes):
        found += f"; spell these classes as the study does: {', '.join(classes)}"
    return found if labels.held_out else f"{found}. With none held out, models stay unchecked."


def _model(folder: SiteFolder) -> str:
    store = ModelStore(folder)
    index = store.index()
    if index.in_use is None:
        return " ".join(index.describe(index.newest)) if index.newest else "none yet"
    if not folder.model.exists() or store.open(index.in_use).digest != file_digest(folder.model):
        raise LocumError(f"{folder.model} is damaged or missing. `locum site start` restores it.")
    return " ".join(index.describe(index.in_use))


def _classes(folder: SiteFolder) -> str:
    counts = {
        name: sum(not isinstance(image, ImageError) for image in read_images(paths, ANY))
        for name, paths in image_folder.scan_examples(folder).items()
    }
    if empty := [name for name, count in counts.items() if not count]:
        raise LocumError(f"{folder.config.new_classes[empty[0]]} has no example of '{empty[0]}'.")
    return ", ".join(f"{name} from {n} examples" for name, n in counts.items()) or "none are added"


def _device(folder: SiteFolder) -> str:
    return str(choose_device(folder.config.device))


def _disk(folder: SiteFolder) -> str:
    free = shutil.disk_usage(folder.root).free
    if free < MIN_FREE_BYTES:
        raise LocumError(
            f"{free / 2**30:.1f} GB are free. Make room for {MIN_FREE_BYTES >> 30} GB."
        )
    return f"{free >> 30} GB free"


def _clock(headers: httpx.Headers) -> str:
    if "Date" not in headers:
        raise LocumError("The answer had no date. Is something else on the server's port?")
    ahead = (datetime.now(UTC) - parsedate_to_datetime(headers["Date"])).total_seconds() - 0.5
    if not -MAX_SECONDS_BEHIND < ahead < MAX_SECONDS_AHEAD:
        side = "ahead of" if ahead > 0 else "behind"
        raise LocumError(f"This clock is {abs(ahead):.0f} s {side} the server's. Set both by NTP.")
    return f"within {abs(ahead) + 0.5:.0f} s of the server's"


def _versions(headers: httpx.Headers) -> str:
    check_protocol(headers)
    ours, theirs = (
        flower.rpartition(".")[0] or flower
        for flower in (version("flwr"), headers.get(FLOWER_HEADER, "unknown"))
    )
    if ours != theirs:
        raise LocumError(
            f"The server runs Flower {theirs}, and this site {ours}. Upgrade Locum on the side "
            "with the lower number."
        )
    return f"protocol {PROTOCOL} on Flower {ours}"


def _key(folder: SiteFolder, link: Link) -> str:
    try:
        with exclusive(folder.root, wait=0):
            link.check_admission()
    except FolderInUseError:
        return "not tried, since the running client holds it; see `locum site status`"
    return "admitted"
