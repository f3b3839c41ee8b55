"""What must hold of any message, whole or damaged."""

import json
from contextlib import suppress

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from locum.common.protocol.messages import (
    Hello,
    MessageError,
    RoundReply,
    SumReply,
    VisitReply,
    decode,
    encode,
)

names = st.text('aé/. "', max_size=4).map("x{}x".format)
numbers = st.floats(allow_nan=False, allow_infinity=False)
digests = st.binary(min_size=32, max_size=32).map(bytes.hex)
tensors = st.dictionaries(
    names,
    arrays.arrays(
        st.sampled_from(["float32", "float64", "int8", "int64"]),
        arrays.array_shapes(min_dims=0, min_side=0, max_side=4),
    ).map(torch.tensor),
    max_size=3,
)
messages = st.one_of(
    st.builds(Hello, site=st.sampled_from(["a", "Zürich"]), labels=st.none() | digests),
    st.builds(SumReply, masked=tensors),
    st.builds(
        RoundReply,
        updates=tensors,
        classes=tensors,
        losses=st.dictionaries(st.sampled_from(["source", "earlier"]), numbers),
    ),
    st.builds(
        VisitReply,
        guides=tensors,
        losses=st.dictionaries(st.just("replay"), st.lists(numbers, max_size=4)),
    ),
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | names,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=2),
    max_leaves=3,
)


def exactly(value):
    """With each tensor as its bytes, so that NaN equals itself."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.numpy().tobytes()
    return {k: exactly(v) for k, v in value.items()} if isinstance(value, dict) else value


@given(messages)
@settings(max_examples=60)
def test_a_message_arrives_bit_for_bit(message):
    assert exactly(vars(decode(*encode(message)))) == exactly(vars(message))


@given(messages, st.data())
@settings(max_examples=100)
def test_a_damaged_body_is_refused_or_has_lost_nothing(message, data):
    header, body = encode(message)
    at, bits = data.draw(st.integers(0, len(body) - 1)), data.draw(st.integers(1, 255))
    for damaged in (body[:at], body[:at] + bytes([body[at] ^ bits]) + body[at + 1 :]):
        with suppress(MessageError):
            assert exactly(vars(decode(header, damaged))) == exactly(vars(message))


@given(messages, st.data())
@settings(max_examples=100)
def test_a_header_with_any_value_is_refused_or_can_be_sent_on(message, data):
    header, body = encode(message)
    key = data.draw(st.sampled_from(sorted(type(message).model_fields)) | names)
    try:
        odd = decode(json.dumps({**json.loads(header), key: data.draw(anything)}), body)
    except MessageError:
        return
    assert key in type(message).model_fields
    assert exactly(vars(decode(*encode(odd)))) == exactly(vars(odd))
