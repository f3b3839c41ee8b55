"""Every field that can leave a site. This table both filters the replies and is the preview."""

from typing import Literal, NamedTuple

from locum.client.federation.policy import Policy
from locum.common.protocol.messages import (
    Hello,
    PoolReply,
    Refusal,
    Reply,
    RoundReply,
    ScoreReply,
    SumReply,
    VisitReply,
)

SERVER = "the server"
ONWARD = "the server, and through it the other sites"
APPROVED = f"{ONWARD}, once approved"
_SUMMED = "updates or statistics"


class Disclosure(NamedTuple):
    needs: str | None  # the kind that the policy must allow; None for the protocol's own fields
    receiver: str
    meaning: str
    barred_by: Literal["secure", "budget"] | None = None  # a setting that withholds it even so


_KIND = Disclosure(None, SERVER, "the kind of message")
_HEAD = Disclosure("head", ONWARD, "the classifier's weights, trained on this site's features")
_GUIDES = Disclosure(
    "guides", ONWARD, "per class: a count, and the mean and variance of model-labelled features"
)
_OFFER = "a hash of the model, a random name, and the sites of an earlier sum of the same values"

FIELDS: dict[type[Reply], dict[str, Disclosure]] = {
    Hello: {
        "kind": _KIND,
        "protocol": Disclosure(None, SERVER, "the protocol version"),
        "site": Disclosure(None, SERVER, "the name in the invitation"),
        "sends_updates": Disclosure(None, SERVER, "whether the policy allows updates"),
        "has_model": Disclosure(None, SERVER, "whether the site has a model yet"),
        "holding": Disclosure(None, SERVER, "two hashes of the last model, as received"),
        "demands_sums": Disclosure(None, SERVER, "whether the policy demands secure sums"),
        "has_labels": Disclosure("statistics", SERVER, "whether the site has a source of labels"),
        "classes": Disclosure("classes", SERVER, "a hash of the classes that it adds", "secure"),
    },
    RoundReply: {
        "kind": _KIND,
        "round": Disclosure(None, SERVER, "the round's number, as received"),
        "extractor_hash": Disclosure(None, SERVER, "the model's hash, as received"),
        "offer": Disclosure("updates", SERVER, _OFFER),
        "stage": Disclosure(
            "updates", f"{ONWARD}, averaged", "the change of the last stage, unmasked", "secure"
        ),
        "quantizer": Disclosure(
            "updates", f"{ONWARD}, averaged", "what the model should not forget, unmasked", "secure"
        ),
        "head": _HEAD,
        "guides": _GUIDES,
        "distance_to_predecessor": Disclosure(
            "guides", SERVER, "between two sites' class summaries"
        ),
        "losses": Disclosure("metrics", SERVER, "the round's four mean losses", "secure"),
    },
    PoolReply: {
        "kind": _KIND,
        "offer": Disclosure("statistics", SERVER, _OFFER),
        "statistics": Disclosure(
            "statistics",
            f"{ONWARD}, added up",
            "counts, sums and second moments of labelled images' features, unmasked",
            "secure",
        ),
    },
    SumReply: {
        "kind": _KIND,
        "keys": Disclosure(_SUMMED, ONWARD, "this site's public keys, signed"),
        "sealed": Disclosure(_SUMMED, ONWARD, "shares of its masks, each sealed for one site"),
        "masked": Disclosure(
            _SUMMED, f"{ONWARD}, added up", "the update or the statistics, under masks"
        ),
        "signature": Disclosure(_SUMMED, ONWARD, "of the list of the sites in the sum"),
        "shares": Disclosure(_SUMMED, SERVER, "those shares of the masks that open the sum alone"),
    },
    VisitReply: {
        "kind": _KIND,
        "visit": Disclosure(None, SERVER, "the visit's number, as received"),
        "rejected": Disclosure(
            None, SERVER, "whether the site's own check rejected the adaptation", "budget"
        ),
        "head": _HEAD,
        "guides": _GUIDES,
        "losses": Disclosure("metrics", SERVER, "the adaptation's four loss curves", "secure"),
        "classes": Disclosure(
            "classes", APPROVED, "the names of the classes that this site added", "secure"
        ),
        "class_guides": Disclosure(
            "classes",
            APPROVED,
            "per added class: a count, and its examples' mean features, unmasked",
            "secure",
        ),
    },
    ScoreReply: {
        "kind": _KIND,
        "stages": Disclosure(
            "metrics", SERVER, "each model's accuracy, AUROC and sensitivity, with class counts"
        ),
        "gain": Disclosure("metrics", SERVER, "the gain over the source model, with its interval"),
    },
    Refusal: {"kind": _KIND, "problem": Disclosure(None, SERVER, "one of a few fixed codes")},
}

# The files in a site's folder that derive from patients.
PATIENT_FILES = {
    "site.sqlite": "the console's labels and who gave them; the IDs of held-out patients and of "
    "those whose statistics have left; those statistics, unmasked; each model's answers, figures "
    "and mistakes; when each image arrived",
    "cache.sqlite": "the features and digests of single images",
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
