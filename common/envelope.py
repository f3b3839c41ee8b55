"""Locum's messages inside Flower's records."""

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from locum.common.messages import Content, MessageError, Reply, Request, decode, encode


def seal(content: Content) -> RecordDict:
    """One flat array: Flower moves it several times faster than an array for each tensor."""
    header, body = encode(content)
    array = Array(dtype="uint8", shape=(len(body),), stype="safetensors", data=body)
    return RecordDict(
        {"header": ConfigRecord({"json": header}), "body": ArrayRecord({"tensors": array})}
    )


def unseal(records: RecordDict) -> Request | Reply:
    layout = {name: set(record) for name, record in records.items()}
    if layout != {"header": {"json"}, "body": {"tensors"}}:
        raise MessageError("the message holds records that the schema does not list")
    header, body = records["header"]["json"], records["body"]["tensors"]
    if not (isinstance(header, str) and isinstance(body, Array)):
        raise MessageError("the message's records have the wrong types")
    return decode(header, body.data)
