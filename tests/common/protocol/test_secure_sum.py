"""The protocol alone: no files, no model."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from locum.common.protocol.enrolment import new_key
from locum.common.protocol.secure_sum import masks
from locum.common.protocol.secure_sum.cover import is_covered, singled_out
from locum.common.protocol.secure_sum.fixed_point import FixedPoint, PairedFixedPoint
from locum.common.protocol.secure_sum.offers import MAX_SITES, Offer, SumError, Terms

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
TERMS = Terms(subject="0" * 64)


class Sites:
    def __init__(self, names, **terms):
        random = np.random.default_rng(0)
        self.words = {name: random.integers(-99, 99, 4000) for name in names}
        self.seeds = {name: masks.new_seed() for name in names}
        self.offers = {
            name: Offer.signed(name, terms.get(name, TERMS), masks.public_key(seed), new_key())
            for name, seed in self.seeds.items()
        }

    def reply(self, site, names):
        """Its masked values and its own key, in a sum over these sites."""
        offers, seed = {name: self.offers[name] for name in names}, self.seeds[site]
        masks.check_sum(site, seed, offers)
        return masks.mask(site, seed, offers, self.words[site]), masks.own_key(seed, offers)


def looks_uniform(words):
    return abs(np.unpackbits(words.view(np.uint8)).mean() - 0.5) < 0.01 and (abs(words) > 1e6).all()


@pytest.mark.parametrize("names", ["a", "abc", "gbdefac"])
def test_the_secure_sum_is_the_plain_sum(names):
    sites = Sites(names)
    total = masks.unmask(sites.reply(site, names) for site in names)
    assert (total == sum(sites.words.values())).all()


def test_nothing_shows_until_every_site_has_taken_the_last_step():
    sites = Sites("abcd")
    replies = [sites.reply(site, "abcd") for site in "abcd"]
    assert looks_uniform(sum(masked for masked, _ in replies))
    assert looks_uniform(masks.unmask(replies[:3]) + replies[3][0])
    for count in (1, 2, 3):
        assert all(looks_uniform(masks.unmask(some)) for some in combinations(replies, count))


def test_the_keys_of_one_sum_open_no_other():
    """So a sum that a site left before its last step can be taken again without that site."""
    sites = Sites("abcd")
    masked = [sites.reply(site, "abcd")[0] for site in "abcd"]
    keys = [sites.reply(site, "abc")[1] for site in "abc"] + [sites.reply("d", "abcd")[1]]
    assert looks_uniform(masks.unmask(zip(masked, keys, strict=True)))
    assert (sites.reply("a", "abcd")[0] == masked[0]).all()
    assert looks_uniform(Sites("abcd").reply("a", "abcd")[0] - masked[0])


def test_an_offer_that_was_altered_replaced_or_made_for_another_subject_is_refused():
    sites, others = Sites("abc"), Sites("abc", c=Terms(subject="1" * 64))
    honest = sites.offers["b"]
    for change, cause in [
        ({"b": honest.model_copy(update={"key": others.offers["b"].key})}, "signature"),
        ({"b": honest.model_copy(update={"terms": Terms(subject="0" * 64, cover=1)})}, "signature"),
        ({"b": others.offers["a"]}, "signature"),
        ({"b": sites.offers["c"]}, "one key"),
        ({"a": others.offers["a"]}, "not of the values"),
        ({"c": others.offers["c"]}, "different models"),
    ]:
        with pytest.raises(SumError, match=cause):
            masks.check_sum("a", sites.seeds["a"], sites.offers | change)


def test_noisy_values_cover_only_noisy_ones():
    noisy = TERMS.model_copy(update={"is_noisy": True})
    offers = Sites("abcd", c=noisy, d=noisy).offers
    assert [is_covered(site, offers) for site in "abcd"] == [False, False, True, True]


@pytest.mark.parametrize(
    ("earlier", "sites", "exposed"),
    [
        ([], "abc", ""),
        (["abc"], "abc", ""),
        (["abc"], "abcd", "d"),
        (["abcd"], "abc", "d"),
        (["abc"], "abcde", ""),
        (["abc", "abd"], "acd", ""),
        (["abc", "abd", "acd"], "bcd", "abcd"),
        (["abc", "def"], "abcdefg", "g"),
        (["abcd", "abc"], "abc", ""),
    ],
)
def test_a_sum_singles_out_the_sites_that_it_makes_solvable(earlier, sites, exposed):
    assert singled_out(sites, earlier) == set(exposed)


@seeded
@given(st.lists(st.frozensets(st.sampled_from("abcdef"), min_size=3), min_size=1, max_size=6))
def test_singling_out_agrees_with_ranks(sums):
    def solvable(sums):
        rows = [[site in sites for site in "abcdef"] for sites in sums] + [[0] * 6]
        rank = np.linalg.matrix_rank(np.array(rows, float))
        units = zip("abcdef", np.eye(6), strict=True)
        return {s for s, unit in units if np.linalg.matrix_rank(np.vstack([rows, unit])) == rank}

    assert singled_out(sums[-1], sums[:-1]) == solvable(sums) - solvable(sums[:-1])


@seeded
@given(
    exponent=st.integers(-50, 0),
    shares=arrays(
        float, st.tuples(st.integers(1, MAX_SITES), st.just(5)), elements=st.floats(-1, 1)
    ),
)
def test_a_sum_in_fixed_point_is_within_half_a_step_for_each_site(exponent, shares):
    grid = FixedPoint(2.0**exponent)
    for values in (shares * grid.step * 99, np.tile([-grid.limit, grid.limit], (MAX_SITES, 1))):
        error = grid.decode(grid.encode(values).sum(axis=0)) - values.sum(axis=0)
        assert np.abs(error).max() <= len(values) * grid.step / 2 * (1 + 1e-9)


@pytest.mark.parametrize("share", [1.01, -1.01, np.nan, np.inf])
def test_a_value_beyond_the_limit_is_refused_and_not_wrapped(share):
    with pytest.raises(ValueError, match="too large"):
        (grid := FixedPoint(1)).encode([0, share * grid.limit])


def test_two_values_to_a_word_sum_as_they_would_apart_up_to_the_limit():
    grid = PairedFixedPoint(2**-22)
    values = np.random.default_rng(0).uniform(-grid.limit, grid.limit, (MAX_SITES, 9))
    values[:, :4] = np.array([1, -1, -1, 1]) * grid.limit
    total = grid.decode(sum(map(grid.encode, values)))
    assert total == pytest.approx([*values.sum(axis=0), 0], abs=MAX_SITES * grid.step / 2)
