"""Laying out the server's and the sites' folders, as a deployment would have them."""

import json
import logging
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from cryptography.hazmat.primitives.serialization import PrivateFormat

from locum.client.adapt.unlabelled import MIN_IMAGES
from locum.client.federation.policy import Policy
from locum.client.federation.trust import read_identity
from locum.client.folder import SiteConfig, SiteFolder
from locum.common.config import override, write_stored
from locum.common.data.errors import ImageError
from locum.common.data.form import ANY
from locum.common.data.images import read_images
from locum.common.data.marks import marks_of, names_in
from locum.common.data.sheets import write_sheet
from locum.common.data.table import ImageTable
from locum.common.errors import InputError
from locum.common.model.computing import choose_device
from locum.common.model.loading import load_shared
from locum.common.protocol.enrolment import new_key, private_bytes, public_pem
from locum.common.protocol.peers import Peers
from locum.common.scoring.scores import measure_of
from locum.common.study import Site
from locum.common.system.files import write_file
from locum.common.system.progress import track
from locum.common.unused_settings import warn_of_unused
from locum.server.folder import ServerConfig
from locum.server.training.pretrained import source_form
from locum.server.training.slicing_choice import with_slicing
from locum.server.training.source_data import load_source
from locum.server.training.source_model import train_source
from locum.simulations.resuming import claim_folder
from locum.simulations.simulation import Simulation

log = logging.getLogger(__name__)


def prepare(simulation: Simulation) -> None:
    """Check every input first, then train the source model unless there is one."""
    study, server = simulation.plan, simulation.server
    device = choose_device(simulation.device)
    given = load_shared(simulation.source) if simulation.source else None
    model = given.manifest if given else None
    adds_classes = any(
        site.new_classes or (site.labels and model and model.added) for site in study.sites
    )
    warn_of_unused("simulate", study, model, adds_classes=adds_classes)
    source = simulation.open_table()
    if not source.split(study.score_on):
        raise InputError(f"{source.origin} has no {study.score_on} split to score.")
    claim_folder(simulation)
    for site in study.sites:
        table = simulation.open_table(site, source.findings)
        _prepare_site(simulation, site, table, given.classes if given else source.classes)
    in_sums = [site for site in study.sites if site.rap or site.labels or site.new_classes]
    introduce({site.name: simulation.site_folder(site) for site in in_sums})
    if study.lacks_sites_for_sums:
        log.info("A secure sum needs three sites, so a real study would have to do without.")
        study = override(study, federation={"secure": study.most_secure})
    data, cache = simulation.source_data, simulation.cache_of(simulation.source_data)
    write_stored(
        server.config_file,
        ServerConfig(study=study, source_data=data, device=simulation.device, cache=cache),
    )
    if cache:
        log.info("The images' features are kept in %s, for other runs", simulation.cache)

    if server.source.exists():
        return
    if given:
        given.store(server.source)
        return
    log.info("Training the source model on %s", device)
    recipe = with_slicing(study, source)
    training = train_source(load_source(source, source_form(recipe)), recipe, device, server.cache)
    write_file(simulation.training_losses, json.dumps(training.losses))
    training.model.store(server.source)
    (server.cache / "checkpoint.safetensors").unlink(missing_ok=True)
    measure = measure_of(source.findings)
    log.info("The %s on the source's val split: %s", measure, training.validation)


def introduce(sites: Mapping[str, SiteFolder]) -> None:
    """Give each site a key and pin the others', as `site init` and `site trust` would."""
    for folder in sites.values():
        if not folder.key.exists():
            write_file(folder.key, private_bytes(new_key(), PrivateFormat.OpenSSH))
    keys = {name: public_pem(read_identity(folder).public_key()) for name, folder in sites.items()}
    peers = Peers(keys=keys)
    for folder in sites.values():
        write_stored(folder.peers, peers)


def _prepare_site(
    simulation: Simulation, site: Site, table: ImageTable, classes: Sequence[str]
) -> None:
    """A site is given bare lists: of its training images, and of its new classes' examples."""
    if not table.split(simulation.plan.score_on):
        raise InputError(f"{table.origin} has no {simulation.plan.score_on} split to score.")
    if straddling := table.straddling:
        log.warning("%s: %d patients in two splits are not adapted on", site.name, len(straddling))
    paths = table.split("train").paths
    images = track(read_images(paths, ANY), f"Checking {site.name}", len(paths))
    readable = []
    for image, path in zip(images, paths, strict=True):
        if isinstance(image, ImageError):
            log.warning("Left out %s", image)
        else:
            readable.append(path)
    if len(readable) < MIN_IMAGES:
        raise InputError(
            f"{table.origin} has {len(readable)} readable training images, and a site needs "
            f"{MIN_IMAGES}."
        )
    folder = simulation.site_folder(site)
    listing = (folder.root / "images.txt").resolve()
    write_file(listing, "".join(f"{path}\n" for path in readable))
    examples = {}
    for number, (name, count) in enumerate(site.new_classes.items(), 1):
        examples[name] = listing.with_name(f"examples-{number}.txt")
        chosen = _examples(table, set(readable), name, count, simulation.plan.seed)
        write_file(examples[name], "".join(f"{path}\n" for path in chosen))
    config = SiteConfig(
        name=site.name,
        images=listing,
        new_classes=examples,
        labels=_write_labels(simulation, site, table, set(readable), classes),
        device=simulation.device,
        cache=simulation.cache_of(readable),
        promote="auto",
        settle_seconds=0,
    )
    floor = simulation.plan.sap.min_guide_images
    choices = {"min_guide_images": floor, "secure": site.secure, "budget": site.budget}
    folder.write_settings(config, Policy.sharing(["all"]).model_copy(update=choices))


def _write_labels(
    simulation: Simulation, site: Site, table: ImageTable, usable: set[Path], classes: Sequence[str]
) -> Path | None:
    """The table that the site would have filled in. No other label reaches it."""
    if not site.labels:
        return None
    names = list(dict.fromkeys([*classes, *site.new_classes]))
    table = table.split("train").spelled_as(names).marking(names)
    samples = [
        s for s in table if s.path in usable and s.label and {*names_in(s.label)} <= {*names}
    ]
    if site.budget and not all(sample.patient for sample in samples):
        raise InputError(
            f"{site.name} has a privacy budget, which is by patient, and {table.origin} does not "
            "name a patient for every image. Name the patients' column with group_column."
        )
    random.Random(simulation.plan.seed).shuffle(samples)
    totals, counts, rows = table.counts(), Counter[str](), list[tuple[Path | str, ...]]()
    columns = [name for name in names if name in table.classes] if table.findings else ["label"]
    for sample in samples:
        rarest = min(names_in(sample.label), key=totals.__getitem__, default="")
        counts[rarest] += 1
        if site.labels == "all" or counts[rarest] <= site.labels:
            marks = marks_of(sample.label)
            cells = (
                [str(int(marks[n])) if n in marks else "?" for n in columns]
                if marks
                else [sample.label]
            )
            rows.append((sample.path.resolve(), *cells, sample.patient, sample.lesion, "train"))
    file = (simulation.site_folder(site).root / "labels.csv").resolve()
    write_sheet(file, ["image", *columns, "patient", "lesion", "split"], sorted(rows))
    return file


def _examples(table: ImageTable, usable: set[Path], name: str, count: int, seed: int) -> list[Path]:
    members = [
        s.path for s in table.spelled_as([name]) if s.path in usable and name in names_in(s.label)
    ]
    if len(members) < count:
        raise InputError(
            f"{table.origin} has {len(members)} training images of '{name}', and new_classes "
            f"asks for {count}."
        )
    return random.Random(seed).sample(members, count)
