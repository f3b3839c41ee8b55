"""What must hold of any change of weights that travels in six bits."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from locum.common.protocol.packed_steps import pack, take, unpack

# From weights that barely move to those that diverge, with zeros among them.
values = (
    st.just(0.0) | st.floats(2**-100, 2**20, width=32) | st.floats(-(2**20), -(2**-100), width=32)
)
tensors = arrays.arrays("float32", arrays.array_shapes(max_dims=4, max_side=4), elements=values)
changes = st.dictionaries(st.sampled_from(["a.weight", "b"]), tensors.map(torch.tensor), min_size=1)


@given(changes)
def test_each_value_arrives_within_half_a_level_of_its_own_channel(change):
    step = pack(change)
    for name, arrived in unpack(step, change).items():
        assert step[f"levels/{name}"].abs().max() <= 31
        for row, sent in zip(arrived, change[name], strict=True):
            assert (row - sent).abs().max() <= 1.001 * sent.abs().max() / 62
        assert not arrived[change[name] == 0].any()


@given(changes)
def test_a_step_that_is_packed_again_keeps_its_levels(change):
    step = pack(change)
    torch.testing.assert_close(pack(unpack(step, change)), step, atol=0, rtol=1e-6)


@given(changes)
def test_taking_a_step_moves_towards_the_target_and_leaves_the_weights_as_they_were(change):
    weights = {name: -tensor for name, tensor in change.items()}
    for name, moved in take(pack(change), weights).items():
        assert moved.abs().max() <= change[name].abs().max() / 61
        assert torch.equal(weights[name], -change[name])
