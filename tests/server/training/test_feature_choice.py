import pytest
import torch

from locum.common.method.vision_transformer import POOLINGS
from locum.server.training.feature_choice import choose_features, separation
from locum.server.training.views import Views

WIDTH = 100


def splits(lengths, images=20):
    """Class k lies `lengths[k]` along its own axis of the class token, in noise of variance one."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(len(lengths)).repeat(images)
    means = torch.tensor(lengths)[:, None] * torch.eye(len(lengths), WIDTH * len(POOLINGS))
    noise = torch.randn(2, len(labels), means.shape[1], generator=generator)
    return [Views(means[labels] + own, labels, len(labels)) for own in noise]


def test_separation_matches_its_definition_and_noise_adds_none():
    assert separation(*splits([3.0] * 4, 500), ("class",)) == pytest.approx(
        2 * 3**2 / WIDTH, rel=0.05
    )
    assert abs(separation(*splits([0.0] * 4, 10), ("class",))) < 0.05


@pytest.mark.parametrize(
    ("lengths", "chosen"),
    [
        ([5.0] * 4, ("class",)),
        ([1.0] * 4, POOLINGS),
        ([1.0, 1, 1, 50], POOLINGS),
        ([5.0], POOLINGS),
    ],
    ids=["all apart", "all alike", "one apart", "one class to validate on"],
)
def test_the_class_token_serves_alone_only_where_most_classes_lie_apart(lengths, chosen):
    assert choose_features(*splits(lengths)) == chosen


def test_an_easy_source_keeps_its_patch_tokens_if_they_tell_the_classes_apart_too():
    train, val = splits([5.0] * 4)
    for views in (train, val):
        views.values[torch.arange(len(views.labels)), WIDTH + views.labels] += 12
    assert choose_features(train, val) == POOLINGS
