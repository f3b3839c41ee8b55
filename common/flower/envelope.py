"""Locum's messages inside Flower's records. Sealing and opening one both enter it in the audit."""

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from locum.common.protocol.audit import AuditLog, Event
from locum.common.protocol.messages import MessageError, Reply, Request, decode, encode

_GREETINGS: dict[tuple[AuditLog, Event, str], bytes] = {}  # the last of each


def seal(content: Request | Reply, audit: AuditLog, receiver: str) -> RecordDict:
    """One flat array: Flower moves it several times faster than an array for each tensor."""
    header, body = encode(content)
    _record(audit, "sent", receiver, content.kind, header.encode() + body)
    array = Array(dtype="uint8", shape=(len(body),), stype="safetensors+zlib", data=body)
    return RecordDict(
        {"header": ConfigRecord({"json": header}), "body": ArrayRecord({"tensors": array})}
    )


def unseal(records: RecordDict, audit: AuditLog, sender: str) -> Request | Reply:
    raw = b""
    try:
        layout = {name: set(record) for name, record in records.items()}
        if layout != {"header": {"json"}, "body": {"tensors"}}:
            raise MessageError("the message holds records that the schema does not list")
        header, body = records["header"]["json"], records["body"]["tensors"]
        if not (isinstance(header, str) and isinstance(body, Array)):
            raise MessageError("the message's records have the wrong types")
        raw = header.encode() + body.data
        content = decode(header, body.data)
    except MessageError:
        audit.record("rejected", sender, "malformed", raw)
        raise
    _record(audit, "received", sender, content.kind, raw)
    return content


def _record(audit: AuditLog, event: Event, peer: str, kind: str, raw: bytes) -> None:
    """Greetings pass every few seconds, so one that only repeats the last is not entered."""
    if not kind.startswith("hello"):
        audit.record(event, peer, kind, raw)
    elif _GREETINGS.get((audit, event, peer)) != raw:
        audit.record(event, peer, kind, raw)
        _GREETINGS[audit, event, peer] = raw
