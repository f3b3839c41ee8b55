"""Joining a study, and checking that everything works."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from locum.cli.flags import CaseMix, Device, NewClasses, SiteState, TableFlags, named_folders
from locum.cli.site.sharing import Protections
from locum.common.errors import InputError


def init(
    invite: Path,
    /,
    *,
    images: Path,
    share: str,
    request: Path,
    labels: Path | None = None,
    random_labels: bool = False,
    eval_labels: Path | None = None,
    proxy: str | None = None,
    extra_ca: Path | None = None,
    promote: Literal["manual", "auto"] = "manual",
    protections: Protections = Protections(),
    case_mix: CaseMix = None,
    new_class: NewClasses = (),
    table: TableFlags = TableFlags(),
    device: Device = "auto",
    state: SiteState = SiteState(),
) -> None:
    """Make the hospital's state folder, key and policy, and its request to join.

    Args:
        invite: The coordinator's invitation.
        images: The folder of the site's images.
        share: all, nothing, or some of updates,head,guides,statistics,classes,metrics.
            `locum site preview --share all --out FILE.html` explains each.
        request: Where to write the request to join.
        labels: A table of labels to learn from. The site adapts again whenever it changes.
        random_labels: Its patients were drawn at random or consecutively, so all of them can judge
            a model, by cross-validation.
        eval_labels: A table of patients to hold out, and to score the models on.
        proxy: The URL of a proxy (default: the variable HTTPS_PROXY).
        extra_ca: The CA of a proxy that inspects TLS.
        promote: How models go into use.
    """
    from locum.client.daemon.provisioning import provision
    from locum.client.data.case_mix import parse_case_mix
    from locum.client.federation.policy import in_words
    from locum.client.folder import SiteConfig
    from locum.common.config import read_stored, validate
    from locum.common.data.layout import Layout
    from locum.common.protocol.enrolment import Invitation, key_fingerprint

    def absolute(path: Path | None) -> Path | None:
        return path and path.absolute()

    invitation = read_stored(Invitation, invite)
    policy = protections.policy(share)
    server = {"host": invitation.host, "port": invitation.port, "proxy": proxy}
    layout = replace(table.layout(), images=absolute(table.image_folder))
    if layout != Layout() and not labels and (layout.where or not eval_labels):
        raise InputError(
            "The flags that say how to read a label table need --labels. All but --where apply to "
            "--eval-labels too."
        )
    values = {
        "name": invitation.site,
        "images": absolute(images),
        "labels": absolute(labels),
        "random_labels": random_labels,
        "label_layout": None if layout == Layout() else layout,
        "eval_labels": absolute(eval_labels),
        "case_mix": case_mix and parse_case_mix(case_mix),
        "new_classes": {name: folder.absolute() for name, folder in named_folders(new_class)},
        "device": device,
        "promote": promote,
        "server": {**server, "extra_ca": absolute(extra_ca)},
    }
    config = validate(SiteConfig, values, "the command line")
    if len(config.new_classes) < len(new_class):
        raise InputError("--new-class repeats a name. Put a class's examples in one folder.")
    asked = provision(state.dir, invitation, config, policy, request)
    print(f"Made {state.dir} for {config.name}, sharing {in_words(policy.shared)}.")
    print(f"Send {request} to the coordinator. It holds no secret.")
    if policy.secure:
        print("This site joins no sum until `locum site trust` has pinned the others' keys.")
    print(f"Fingerprint: {key_fingerprint(asked.public_key)}")


def trust(listing: Path, /, *, code: str | None = None, state: SiteState = SiteState()) -> None:
    """Pin the other hospitals' keys, so that the server cannot pose as one in a secure sum.

    Without --code it shows the list and its code, and pins nothing.

    Args:
        listing: The file that `locum server peers` wrote.
        code: The list's code, as the other hospitals have confirmed it.
    """
    from locum.client.federation.trust import check_listed, pin
    from locum.common.config import read_stored
    from locum.common.protocol.peers import Peers

    folder, peers = state.open(), read_stored(Peers, listing)
    if code:
        pin(folder, peers, code)
        print(f"Pinned the keys of {', '.join(peers.keys)}.")
        return
    check_listed(folder, peers)
    print(f"The list names {', '.join(peers.keys)}. Its code is {peers.code}")
    print("Compare the code with each of these hospitals directly, not through the coordinator.")
    print("If they all have the same, run this again with --code CODE. Nothing is pinned yet.")


def check(*, state: SiteState = SiteState()) -> int:
    """Test the images, the disk, the way to the server, the clock and the versions."""
    folder = state.open()

    from locum.client.daemon.checks import check_site

    problems = 0
    for subject, passed, detail in check_site(folder):
        print(f"{'ok' if passed else 'PROBLEM':8}{subject:10}{detail}", flush=True)
        problems += not passed
    return 1 if problems else 0
