"""The protocol alone: no files, no model."""

import secrets

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from locum.common.protocol import packed_steps
from locum.common.protocol.enrolment import new_key
from locum.common.protocol.secure_sum.grid import Grid
from locum.common.protocol.secure_sum.participant import Participant
from locum.common.protocol.secure_sum.terms import MAX_SITES, MIN_SITES, SumError, Terms
from locum.common.protocol.secure_sum.unmasking import unmask

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


def terms_for(sites):
    parts = dict.fromkeys(sites, "0" * 32)
    return Terms(attempt=secrets.token_hex(16), subject="0" * 64, parts=parts)


class Attempt:
    """Honest sites up to their masked values. Each is reloaded from its stored form at each use."""

    def __init__(self, names, terms=None, identities=None):
        self.terms, rng = terms or terms_for(names), np.random.default_rng(0)
        self.identities = identities or {name: new_key() for name in names}
        self.words = {
            name: {
                "short": rng.integers(-99, 99, 4000, dtype=np.int32),
                "long": rng.integers(-(2**50), 2**50, 7, dtype=np.int64),
            }
            for name in names
        }
        self.fresh = {
            name: Participant.advertise(name, self.identities[name], self.terms, self.words[name])
            for name in names
        }
        self.keys = {name: site.keys[name] for name, site in self.fresh.items()}
        self.sites = {name: site.deal(self.keys) for name, site in self.fresh.items()}
        self.masked = {}
        for name in names:
            self.sites[name], self.masked[name] = self[name].mask(self.mail(name), self.words[name])

    def __getitem__(self, name):
        return Participant.model_validate_json(self.sites[name].model_dump_json())

    def mail(self, name):
        return {dealer: site.dealt[name] for dealer, site in self.sites.items()}

    def confirm(self, survivors, signers):
        signatures = {}
        for name in signers:
            self.sites[name], signatures[name] = self[name].confirm(
                survivors, self.identities[name]
            )
        return signatures

    def total(self, survivors, staying):
        signatures = self.confirm(survivors, staying)
        revealed = {name: self[name].reveal(signatures) for name in staying}
        return unmask(self.terms, self.keys, {s: self.masked[s] for s in survivors}, revealed)


@pytest.mark.parametrize(
    ("names", "survivors", "staying"),
    [
        ("abc", "abc", "abc"),
        ("abcd", "acd", "acd"),
        ("abcd", "abcd", "dba"),
        ("abcdefg", "abdefg", "gbdef"),
    ],
)
def test_the_secure_sum_is_the_plain_sum_of_the_survivors(names, survivors, staying):
    attempt = Attempt(names)
    for name, total in attempt.total(survivors, staying).items():
        assert (total == sum(attempt.words[site][name] for site in survivors)).all()


def test_masked_values_look_uniform_and_are_new_in_every_attempt():
    first, second = Attempt("abc"), Attempt("abc")
    masked = first.masked["a"]["short"]
    assert (first.words["a"]["short"] == second.words["a"]["short"]).all()
    assert (masked == second.masked["a"]["short"]).mean() < 0.01
    assert np.unpackbits(masked.view(np.uint8)).mean() == pytest.approx(0.5, abs=0.01)
    # The pairs' masks cancel, and the sites' own masks still hide the sum.
    assert np.abs(sum(m["short"] for m in first.masked.values()) / 2**31).mean() > 0.4


def test_a_repeated_step_gives_the_same_answer_and_other_input_is_refused():
    attempt, other = Attempt("abcd"), Attempt("abcd")
    site, words = attempt["a"], attempt.words["a"]
    assert site.deal(attempt.keys) == site
    assert (site.mask(attempt.mail("a"), words)[1]["long"] == attempt.masked["a"]["long"]).all()
    with pytest.raises(SumError, match="keys have changed"):
        site.deal(attempt.keys | {"b": other.keys["b"]})
    with pytest.raises(SumError, match="values have changed"):
        site.mask(attempt.mail("a"), attempt.words["b"])
    attempt.confirm("abcd", "a")
    attempt.confirm("abcd", "a")
    with pytest.raises(SumError, match="survivors have changed"):
        attempt.confirm("abc", "a")


def test_there_is_no_sum_of_two():
    with pytest.raises(ValueError, match="at least 3"):
        terms_for("ab")
    with pytest.raises(SumError, match="too few"):
        Attempt("abc").confirm("ab", "a")
    for count in range(MIN_SITES, MAX_SITES + 1):
        threshold = terms_for([f"s{n}" for n in range(count)]).threshold
        assert MIN_SITES <= threshold <= max(count - 1, MIN_SITES)


def test_keys_that_were_altered_or_signed_for_other_terms_are_refused():
    attempt = Attempt("abc")
    other = Attempt("abc", identities=attempt.identities)
    altered = attempt.keys["b"].model_copy(update={"masking": other.keys["b"].masking})
    for keys in (altered, other.keys["b"]):
        with pytest.raises(SumError, match="signature"):
            attempt.fresh["a"].deal(attempt.keys | {"b": keys})


def test_an_earlier_attempt_cannot_be_replayed_under_the_same_terms():
    old = Attempt("abc")
    anew = Participant.advertise("a", old.identities["a"], old.terms, old.words["a"])
    anew = anew.deal(old.keys | anew.keys)
    with pytest.raises(SumError, match="not sealed for this site"):
        anew.mask(old.mail("a") | {"a": anew.dealt["a"]}, old.words["a"])


def test_sites_that_were_told_of_different_survivors_reveal_nothing():
    attempt = Attempt("abcd")
    whole, without_d = attempt.confirm("abcd", "ad"), attempt.confirm("abc", "bc")
    for site in "abcd":
        for signatures in (whole, without_d, whole | without_d, {"a": whole["a"], **without_d}):
            with pytest.raises(SumError):
                attempt[site].reveal(signatures)


@seeded
@given(
    limit=st.floats(1e-6, 1e9),
    bits=st.sampled_from([32, 64]),
    shares=arrays(
        float, st.tuples(st.integers(1, MAX_SITES), st.just(5)), elements=st.floats(-1, 1)
    ),
)
def test_a_sum_on_the_grid_is_within_half_a_step_for_each_site(limit, bits, shares):
    grid = Grid(limit, bits)
    for values in (limit * shares, np.full((MAX_SITES, 1), limit), np.full((MAX_SITES, 1), -limit)):
        words = grid.encode(values)
        error = grid.decode(words.sum(axis=0, dtype=words.dtype)) - values.sum(axis=0)
        assert np.abs(error).max() <= len(values) * (grid.step / 2 + 1e-14 * limit)
    assert grid.step <= limit / 2 ** (bits - 7)


@pytest.mark.parametrize("value", [1.01, -1.01, np.nan, np.inf])
def test_a_value_off_the_grid_is_refused_and_not_wrapped(value):
    with pytest.raises(ValueError, match="outside the grid"):
        Grid(1, 32).encode([0, value])


@seeded
@given(
    arrays(
        np.float32,
        st.lists(st.integers(1, 4), min_size=1, max_size=4).map(tuple),
        elements=st.floats(-1e4, 1e4, width=32),
    )
)
def test_a_packed_update_is_within_half_a_level_of_its_channel(values):
    change = {"w": torch.from_numpy(values)}
    error = (packed_steps.unpack(packed_steps.pack(change), change)["w"] - change["w"]).abs()
    largest = change["w"].reshape(len(values), -1).abs().amax(dim=1)
    assert (error.reshape(len(values), -1).amax(dim=1) <= largest / 61.9 + 1e-36).all()
