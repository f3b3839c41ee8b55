"""Finding a network, and its last layer, among the tensors of another program's checkpoint."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import nn

from locum.common.method.imported import Parted
from locum.common.method.linear import Linear
from locum.server.training.foreign_weights import Weights, averaging

log = logging.getLogger(__name__)

# Parts that serve training alone.
_UNUSED = re.compile(
    r"(^|\.)(AuxLogits|aux[12]|criterion|loss\w*)\.|num_batches_tracked$|(^|\.)n_averaged$"
)
_LUMA = (0.299, 0.587, 0.114)  # as Pillow turns colour to grey


class MisfitError(ValueError):
    """The weights are not those of this network."""


class _Place(NamedTuple):
    """Where a checkpoint may keep a copy of the network."""

    prefix: str
    children: dict[str, str]  # what it calls each of the network's top layers, with the dot

    def name_of(self, own: str) -> str:
        child, dot, rest = own.partition(".")
        return _plain(self.prefix + self.children.get(child, child + dot) + rest)


def load_into(network: Parted, weights: Weights, classes: int, may_be_grey: bool) -> Linear:
    """Give the body its weights, all of them, and return the last layer.

    Where there is a whole averaged copy, it is taken, as timm takes it.
    """
    given: Weights = {}
    for name, values in weights.items():
        if not _UNUSED.search(name) and given.setdefault(_plain(name), values) is not values:
            raise MisfitError(f"it has {_plain(name)} twice")
    places = list(_places(network.body, given))
    levels = sorted({averaging(place.prefix) for place in places}, reverse=True)
    for level in levels:
        others = set(levels) - {level}
        copy = {name: values for name, values in given.items() if averaging(name) not in others}
        here = [place for place in places if averaging(place.prefix) == level]
        try:
            last = _load_copy(network, copy, here, classes, may_be_grey)
        except MisfitError:
            if level == levels[-1]:
                raise
            continue
        if others:
            taken = (
                "the averaged (EMA) one" if level else "the plain one, as the other is not whole"
            )
            log.warning("The checkpoint has two copies of the weights. Locum takes %s.", taken)
        break
    return last


def _plain(name: str) -> str:
    """Without what DataParallel and torch.compile put in, and as DenseNet is named since 2018."""
    name = re.sub(r"(?<![^.])(module|_orig_mod)\.", "", name)
    return re.sub(r"(denselayer\d+\.(?:norm|conv))\.(?=[12]\.)", r"\1", name)


def _places(body: nn.Module, given: Weights) -> Iterator[_Place]:
    """Each prefix before the network's layers, be they named or numbered by `nn.Sequential`."""
    layers = dict(body.named_children())
    namings = [{}, {name: f"{number}." for number, name in enumerate(layers)}]
    if len(weighted := [name for name, layer in layers.items() if layer.state_dict()]) == 1:
        namings.append({weighted[0]: ""})  # as in `self.backbone = network.features`
    longest = max((name for name, _ in body.named_parameters()), key=len)
    yield _Place("", {})
    for children in namings:
        probe = _Place("", children).name_of(longest)
        for name in given:
            if f".{name}".endswith(f".{probe}"):
                yield _Place(name.removesuffix(probe), children)


def _load_copy(
    network: Parted, given: Weights, places: list[_Place], classes: int, may_be_grey: bool
) -> Linear:
    wanted = {k: v for k, v in network.body.state_dict().items() if not _UNUSED.search(k)}
    gaps = [[name for name in wanted if place.name_of(name) not in given] for place in places]
    if missing := min(gaps, key=len):
        raise MisfitError(f"it lacks {len(missing)} of the network's weights, such as {missing[0]}")
    # A module that keeps both a network and a Sequential of its layers saves each tensor twice.
    places = [place for place, gap in zip(places, gaps, strict=True) if not gap]
    body = {name: given[places[0].name_of(name)] for name in wanted}
    if not all(values.isfinite().all() for values in body.values()):
        raise MisfitError("some of its weights are not finite numbers")
    for place in places:
        if not all(given[place.name_of(name)].equal(body[name]) for name in wanted):
            raise MisfitError(
                f"it has two different networks, under '{places[0].prefix}' and '{place.prefix}'. "
                "Save the one that you mean alone"
            )
    for name, like in wanted.items():
        if like.dim() == body[name].dim() == 4 and (like.shape[1], body[name].shape[1]) == (3, 1):
            if not may_be_grey:
                raise MisfitError("it takes grey pictures, and so needs one mean and one std")
            body[name] = body[name].float() * torch.tensor(_LUMA).view(1, 3, 1, 1)
        if body[name].shape != like.shape:
            raise MisfitError(
                f"its {name} has the shape {list(body[name].shape)}, and not {list(like.shape)}"
            )
    # Older releases of timm saved some tables that a network now works out for itself.
    own = [*wanted, *dict(network.body.named_buffers())]
    taken = {place.name_of(name) for place in places for name in own}
    parts = {
        place.name_of(f"{name}."): module
        for place in places
        for name, module in network.body.named_modules()
        if name
    }
    left = {name: values for name, values in given.items() if name not in taken}
    last = _last_layer(left, parts, network.width, classes)
    network.body.load_state_dict(body, strict=False)
    return last


def _last_layer(left: Weights, parts: dict[str, nn.Module], width: int, classes: int) -> Linear:
    """Under any name, since fine-tuning often puts it behind a dropout or beside the network.

    `parts` are the network's modules, by their prefixes in the checkpoint. Whatever else is `left`
    must be no step between the features and the logits.
    """
    layers: dict[str, Weights] = defaultdict(dict)
    for name, values in left.items():
        kind = name.rpartition(".")[2]
        layers[name.removesuffix(kind)][kind] = values
    outputs = {
        name: len(weight)
        for name, layer in layers.items()
        if (weight := layer.get("weight", torch.empty(0))).dim() > 1
        and weight.flatten(1).shape[1] == width
        and layer.keys() <= {"weight", "bias"}
    }
    if not outputs:
        raise MisfitError(f"it has no last layer that takes the network's {width} features")
    sizes = (1, 2) if classes == 2 else (classes,)
    chosen = max(outputs, key=lambda name: outputs[name] in sizes)
    last = layers.pop(chosen)

    def is_idle(name: str, layer: Weights) -> bool:
        if name in outputs:
            is_old_head = isinstance(parts.get(name), nn.Identity)
            is_alias = layer["weight"].equal(last["weight"])
            return is_alias or (is_old_head and outputs[name] not in (*sizes, width))
        # A loss keeps a few numbers, or a row for each class. A layer has a bias or statistics.
        return not (
            name.startswith(tuple(parts)) or layer.keys() & {"bias", "running_mean"}
        ) and all(
            values.numel() != width
            if values.dim() < 2
            else kind != "weight" and len(values) in sizes
            for kind, values in layer.items()
        )

    def listed(names: list[str]) -> str:
        return ", ".join([name + kind for name in names for kind in layers[name]][:6])

    if steps := [name for name, layer in layers.items() if not is_idle(name, layer)]:
        raise MisfitError(
            f"it has more than one layer's weights that the network lacks: {chosen}weight, "
            f"{listed(steps)}. The network must end in one linear layer. If the others take no "
            "part in a prediction, save the weights without them"
        )
    weight = last["weight"].flatten(1).float()
    bias = last.get("bias", torch.zeros(len(weight))).float()
    if bias.shape != weight.shape[:1]:
        raise MisfitError("its last layer's bias and weight differ in their number of classes")
    if not (weight.isfinite().all() and bias.isfinite().all()):
        raise MisfitError("some of its weights are not finite numbers")
    if layers:
        log.warning("Passed over as no part of a prediction: %s.", listed(list(layers)))
    return Linear(weight.T, bias)
