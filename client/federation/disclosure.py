"""Every field that can leave a site. This table both filters the replies and is the preview."""

from typing import Literal, NamedTuple

from locum.client.federation.policy import Policy
from locum.common.protocol.messages import (
    Hello,
    Refusal,
    Reply,
    RoundReply,
    SumReply,
    VisitReply,
)

SERVER = "the server"
ONWARD = "the server, and through it the other sites"
APPROVED = f"{ONWARD}, once approved"
_SUMMED = "updates or statistics or classes"
_LABELLED = "statistics or classes"


class Disclosure(NamedTuple):
    needs: str | None  # the kind that the policy must allow; None for the protocol's own fields
    receiver: str
    meaning: str
    barred_by: Literal["secure", "budget"] | None = None  # a setting that withholds it even so


_KIND = Disclosure(None, SERVER, "the kind of message")
_ADAPTATION = Disclosure(
    None, SERVER, "whether the site made a model of it, or rejected or declined it", "budget"
)

FIELDS: dict[type[Reply], dict[str, Disclosure]] = {
    Hello: {
        "kind": _KIND,
        "protocol": Disclosure(None, SERVER, "the protocol version"),
        "site": Disclosure(None, SERVER, "the name in the invitation"),
        "encoder": Disclosure(None, SERVER, "the hash of the encoder, as received"),
        "version": Disclosure(None, SERVER, "the last model's number, as received"),
        "adaptation": _ADAPTATION,
        "sends_updates": Disclosure(None, SERVER, "whether the policy allows updates"),
        "is_foreign": Disclosure(
            "updates", SERVER, "whether the images seem to be of another kind than the source's"
        ),
        "demands_sums": Disclosure(None, SERVER, "whether the policy demands secure sums"),
        "pinned": Disclosure(_SUMMED, SERVER, "which hospitals' keys this site has pinned"),
        "labels": Disclosure(
            _LABELLED, SERVER, "a code that changes when more patients have been labelled"
        ),
        "classes": Disclosure(
            "classes",
            APPROVED,
            "the name of each class that this site added, and a count",
            "secure",
        ),
        "stages": Disclosure(
            "metrics", SERVER, "each model's accuracy, AUROC and sensitivity, with class counts"
        ),
        "gain": Disclosure("metrics", SERVER, "the gain over the source model, with its interval"),
    },
    RoundReply: {
        "kind": _KIND,
        "round": Disclosure(None, SERVER, "the round's number, as received"),
        "offers": Disclosure(
            _SUMMED,
            ONWARD,
            "for each masked part: a public key, a hash of the model, a random name, whether it "
            "has noise, and the sites of earlier sums, all signed",
        ),
        "updates": Disclosure(
            "updates",
            f"{ONWARD}, averaged",
            "the change of the model's weights, unmasked",
            "secure",
        ),
        "statistics": Disclosure(
            "statistics",
            f"{ONWARD}, added up",
            "counts and sums of labelled images' features, unmasked",
            "secure",
        ),
        "classes": Disclosure(
            "classes",
            f"{ONWARD}, added up",
            "per approved class: a count, and its examples' mean features, unmasked",
            "secure",
        ),
        "ids": Disclosure(_LABELLED, SERVER, "a random name for each of those", "secure"),
        "is_repeated": Disclosure(_LABELLED, SERVER, "whether any of them was offered before"),
        "losses": Disclosure("metrics", SERVER, "the round's mean losses", "secure"),
    },
    SumReply: {
        "kind": _KIND,
        "masked": Disclosure(
            _SUMMED, f"{ONWARD}, added up", "the update, statistics and new classes, under masks"
        ),
        "keys": Disclosure(_SUMMED, SERVER, "the keys of those masks that hide the sum alone"),
    },
    VisitReply: {
        "kind": _KIND,
        "version": Disclosure(None, SERVER, "the model's number, as received"),
        "adaptation": _ADAPTATION,
        "head": Disclosure(
            "head", ONWARD, "the classifier's weights, trained on this site's features"
        ),
        "guides": Disclosure(
            "guides",
            ONWARD,
            "per class: a count, and the mean and variance of model-labelled features",
        ),
        "losses": Disclosure("metrics", SERVER, "the adaptation's four loss curves", "secure"),
    },
    Refusal: {"kind": _KIND, "problem": Disclosure(None, SERVER, "one of a few fixed codes")},
}

# The files in a site's folder that derive from patients.
PATIENT_FILES = {
    "site.sqlite": "the labels, and who gave them; the IDs of held-out patients and of "
    "those whose statistics have left; those statistics and the last update, unmasked; each "
    "model's answers, figures and mistakes; when each image arrived",
    "cache.sqlite": "single images' digests, features and tokens, which may show their likeness",
    "weights/": "the large tensors of the models below",
    "adapted.safetensors": "the site's model, fitted to the images, with hashes of patients' IDs",
    "model.onnx, models/": "the same for workstations, without those hashes",
    "site.toml": "the case mix and the new classes, if any are given",
    "site.log, run/": "the paths of unreadable files, and error texts",
}


def is_allowed(disclosure: Disclosure, policy: Policy) -> bool:
    if disclosure.barred_by and getattr(policy, disclosure.barred_by):
        return False
    return not disclosure.needs or any(k in policy.shared for k in disclosure.needs.split(" or "))


def withhold(reply: Reply, policy: Policy) -> Reply:
    """Keep the fields that the table lists and the policy allows."""
    allowed = [name for name, field in FIELDS[type(reply)].items() if is_allowed(field, policy)]
    return type(reply)(**{name: getattr(reply, name) for name in allowed})
