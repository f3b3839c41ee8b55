"""Choosing what leaves the hospital, and showing it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import Parameter

from locum.cli.flags import SiteState
from locum.cli.printing import print_table
from locum.common.errors import InputError

if TYPE_CHECKING:
    from locum.client.federation.policy import Policy
    from locum.client.folder import SiteFolder


@Parameter(name="*", group="Protections")
@dataclass(frozen=True)
class Protections:
    """How what a site shares is protected.

    Args:
        secure: Share only inside sums over three or more hospitals, and withhold what no sum hides.
        epsilon: A budget of differential privacy for each patient. Only noisy statistics then
            leave.
        delta: The budget's delta (default: 1e-6).
    """

    secure: bool = False
    epsilon: float | None = None
    delta: float | None = None

    def policy(self, share: str) -> "Policy":
        from locum.client.federation.policy import Policy
        from locum.common.config import override

        if self.delta is not None and self.epsilon is None:
            raise InputError("--delta is part of a privacy budget, so it needs --epsilon.")
        budget = {"epsilon": self.epsilon, "delta": self.delta}
        return override(
            Policy.sharing(re.findall(r"[^\s,;]+", share)),
            secure=self.secure,
            budget=None if self.epsilon is None else budget,
        )


def preview(
    *,
    out: Path | None = None,
    share: str | None = None,
    protections: Protections = Protections(),
    state: SiteState = SiteState(),
) -> None:
    """Show every field that can leave, who receives it, and which files derive from patients.

    Args:
        out: Write one plain .html page for a data-protection officer instead.
        share: With --out, describe this choice, for a hospital that has no state folder yet.
    """
    if protections != Protections() and not share:
        raise InputError("--secure, --epsilon and --delta describe a choice, so they need --share.")
    if out:
        _write_sharing_page(out, share, protections, state)
    elif share:
        raise InputError("--share describes a choice on the page that --out writes. Add --out.")
    else:
        _print_fields(state.open())


def _print_fields(folder: "SiteFolder") -> None:
    from locum.client.federation.disclosure import FIELDS, PATIENT_FILES, is_allowed

    policy = folder.policy()
    print(f"{folder.config.name} talks to {folder.server.host} alone, under {folder.policy_file}.")
    print("No image, file name, path, tag or error text is among the fields.\n")
    print_table(
        ["message", "field", "leaves", "policy", "what it is", "who receives it"],
        [
            [
                message.model_fields["kind"].default,
                name,
                "yes" if is_allowed(field, policy) else "no",
                field.needs or "always",
                field.meaning,
                field.receiver,
            ]
            for message, fields in FIELDS.items()
            for name, field in fields.items()
        ],
        text_columns=6,
    )
    print(f"\nA class's summary rests on at least {policy.min_guide_images} patients.")
    print(f"Shared figures leave out any class with fewer than {policy.min_scored_images}.")
    print("The server also sees this site's network address, when it is online, how long it works,")
    print("and its Flower version.", *policy.promises(), sep="\n")
    print(f"\nFiles in {folder.root} that derive from patients:\n")
    print_table(["file", "holds"], PATIENT_FILES.items(), text_columns=2)


def _write_sharing_page(
    out: Path, share: str | None, protections: Protections, state: SiteState
) -> None:
    from locum.client.console.sharing_page import sharing_document
    from locum.common.data.outputs import check_outputs
    from locum.common.system.files import write_file

    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError("--out writes a web page, so its name must end in .html.")
    folder = None if share else state.open()
    policy = folder.policy() if folder else protections.policy(share or "")
    check_outputs([out])
    write_file(out, sharing_document(policy, folder))
    print(f"Wrote {out}. Open it in a browser to read or print it.")
