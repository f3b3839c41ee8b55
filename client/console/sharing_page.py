"""The Sharing page: what would leave and what has left, on one sheet of paper."""

import datetime
from dataclasses import dataclass

from locum.client.console.rendering import PAGES, render
from locum.client.federation.disclosure import FIELDS, PATIENT_FILES, is_allowed
from locum.client.federation.policy import KINDS, Policy
from locum.client.folder import SiteFolder
from locum.client.store.ledger import read_ledger
from locum.common.errors import LocumError
from locum.common.model.manifest import NOTICE
from locum.common.web.assets import STYLESHEET

_EVERYONE = "The server, and through it the other hospitals"

# Each kind of a policy in plain words, and who receives it.
MEANINGS = {
    "updates": (
        "Changes to the model's weights, computed from this hospital's images without labels.",
        "The server; the other hospitals get an average",
    ),
    "head": ("The model's last layers, as they were trained on these images.", _EVERYONE),
    "guides": (
        "For each class that the model predicts here: how many images, and the average and "
        "spread of their features.",
        _EVERYONE,
    ),
    "statistics": (
        "For each class that staff have labelled: how many images, and sums of their features.",
        "The server; the other hospitals get the total",
    ),
    "classes": (
        "The name of a class that this hospital adds, how many examples it has, and their "
        "average features.",
        _EVERYONE,
    ),
    "metrics": (
        "How training went, and how accurate the models are here, with the number of cases of "
        "each class.",
        "The server and its report",
    ),
}
_MESSAGES = {
    "hello": "status reports",
    "refusal": "refusals",
    "round_reply": "rounds",
    "sum_reply": "steps of secure sums",
    "visit_reply": "adaptations",
    # An audit log keeps the messages of earlier releases.
    "pool_reply": "answers about statistics",
    "score_reply": "results",
}


@dataclass
class Sent:
    title: str
    last: datetime.datetime
    messages: int = 0
    size: int = 0


def sharing_page(folder: SiteFolder) -> str:
    return render("sharing.html", **_facts(folder.policy(), folder))


def sharing_document(policy: Policy, folder: SiteFolder | None) -> str:
    """One file with no script. Without a folder, it describes a hospital that has yet to join."""
    style = "".join(path.read_text("utf-8") for path in (STYLESHEET, PAGES / "console.css"))
    return render("document.html", style=style, notice=NOTICE, **_facts(policy, folder))


def _facts(policy: Policy, folder: SiteFolder | None) -> dict[str, object]:
    sent, damage = _sent(folder) if folder else ([], None)
    return {
        "folder": folder,
        "today": datetime.date.today(),
        "policy": policy,
        "kinds": {kind: MEANINGS[kind] for kind in KINDS},
        "fields": [field for fields in FIELDS.values() for field in fields.values() if field.needs],
        "is_allowed": is_allowed,
        "sent": sent,
        "damage": damage,
        "ledger": read_ledger(folder.store) if folder else None,
        "files": PATIENT_FILES,
    }


def _sent(folder: SiteFolder) -> tuple[list[Sent], str | None]:
    """By the kind of message, as far as the audit log can be trusted, and what is wrong with it."""
    totals: dict[str, Sent] = {}
    try:
        for entry in folder.audit.entries():
            if entry.event == "sent":
                title = _MESSAGES.get(entry.kind, entry.kind.replace("_", " "))
                total = totals.setdefault(title, Sent(title, entry.time))
                total.last = entry.time
                total.messages += 1
                total.size += entry.size
    except LocumError as error:
        return list(totals.values()), str(error)
    return list(totals.values()), None
