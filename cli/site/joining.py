"""Joining a study, and checking that everything works."""

import argparse
from dataclasses import replace
from pathlib import Path

from locum.cli.parsing import (
    add_case_mix,
    add_device,
    add_new_class,
)
from locum.cli.site.sharing import add_protections, chosen_policy
from locum.cli.state_folders import Add, site_folder
from locum.cli.table_flags import add_table_flags, table_layout
from locum.common.errors import InputError


def register(add: Add) -> None:
    parser = add(init)
    parser.add_argument("invitation", type=Path, metavar="INVITE", help="the coordinator's file")
    parser.add_argument(
        "--images", type=Path, required=True, metavar="DIR", help="the folder of the site's images"
    )
    parser.add_argument(
        "--share",
        required=True,
        metavar="KINDS",
        help="all, nothing, or some of updates,head,guides,statistics,classes,metrics; "
        "`locum site preview --share all --out FILE.html` explains each",
    )
    parser.add_argument(
        "--request",
        type=Path,
        required=True,
        metavar="FILE",
        help="where to write the request to join",
    )
    parser.add_argument(
        "--labels",
        type=Path,
        metavar="TABLE",
        help="labels to learn from; the site adapts again whenever the table changes",
    )
    parser.add_argument(
        "--eval-labels",
        type=Path,
        metavar="TABLE",
        help="patients to hold out, and to score the models on",
    )
    parser.add_argument("--proxy", metavar="URL", help="default: HTTPS_PROXY")
    parser.add_argument(
        "--extra-ca", type=Path, metavar="FILE", help="the CA of a proxy that inspects TLS"
    )
    parser.add_argument(
        "--promote",
        choices=["manual", "auto"],
        default="manual",
        help="how later models go into use (default: manual)",
    )
    add_protections(parser)
    add_case_mix(parser)
    add_new_class(parser)
    add_device(parser)
    add_table_flags(parser)

    parser = add(trust)
    parser.add_argument("peers", type=Path, metavar="LIST", help="from `locum server peers`")
    parser.add_argument("--code", help="the list's code, as the other hospitals have confirmed it")

    add(check)


def init(arguments: argparse.Namespace) -> None:
    """Make the hospital's state folder, key and policy, and its request to join."""
    from locum.client.daemon.provisioning import provision
    from locum.client.data.case_mix import parse_case_mix
    from locum.client.federation.policy import in_words
    from locum.client.folder import SiteConfig
    from locum.common.config import read_stored, validate
    from locum.common.data.layout import Layout
    from locum.common.protocol.enrolment import Invitation, key_fingerprint

    def absolute(path: Path | None) -> Path | None:
        return path and path.absolute()

    invitation = read_stored(Invitation, arguments.invitation)
    policy = chosen_policy(arguments)
    server = {"host": invitation.host, "port": invitation.port, "proxy": arguments.proxy}
    layout = replace(table_layout(arguments), images=absolute(arguments.image_folder))
    if layout != Layout() and not arguments.labels and (layout.where or not arguments.eval_labels):
        raise InputError(
            "The flags that say how to read a label table need --labels. All but --where apply to "
            "--eval-labels too."
        )
    values = {
        "name": invitation.site,
        "images": absolute(arguments.images),
        "labels": absolute(arguments.labels),
        "label_layout": None if layout == Layout() else layout,
        "eval_labels": absolute(arguments.eval_labels),
        "case_mix": arguments.case_mix and parse_case_mix(arguments.case_mix),
        "new_classes": {name: folder.absolute() for name, folder in arguments.new_class},
        "device": arguments.device,
        "promote": arguments.promote,
        "server": {**server, "extra_ca": absolute(arguments.extra_ca)},
    }
    config = validate(SiteConfig, values, "the command line")
    if len(config.new_classes) < len(arguments.new_class):
        raise InputError("--new-class repeats a name. Put a class's examples in one folder.")
    request = provision(arguments.dir, invitation, config, policy, arguments.request)
    print(f"Made {arguments.dir} for {config.name}, sharing {in_words(policy.shared)}.")
    print(f"Send {arguments.request} to the coordinator. It holds no secret.")
    if policy.secure:
        print("This site joins no sum until `locum site trust` has pinned the others' keys.")
    print(f"Fingerprint: {key_fingerprint(request.public_key)}")


def trust(arguments: argparse.Namespace) -> None:
    """Pin the other hospitals' keys, so that the server cannot pose as one in a secure sum.

    Without --code it shows the list and its code, and pins nothing.
    """
    from locum.client.federation.trust import check_listed, pin
    from locum.common.config import read_stored
    from locum.common.protocol.peers import Peers

    folder, peers = site_folder(arguments), read_stored(Peers, arguments.peers)
    if arguments.code:
        pin(folder, peers, arguments.code)
        print(f"Pinned the keys of {', '.join(peers.keys)}.")
        return
    check_listed(folder, peers)
    print(f"The list names {', '.join(peers.keys)}. Its code is {peers.code}")
    print("Compare the code with each of these hospitals directly, not through the coordinator.")
    print("If they all have the same, run this again with --code CODE. Nothing is pinned yet.")


def check(arguments: argparse.Namespace) -> int:
    """Test the images, the disk, the way to the server, the clock and the versions."""
    folder = site_folder(arguments)

    from locum.client.daemon.checks import check_site

    problems = 0
    for subject, passed, detail in check_site(folder):
        print(f"{'ok' if passed else 'PROBLEM':8}{subject:10}{detail}", flush=True)
        problems += not passed
    return 1 if problems else 0
