"""How far a site's camera has moved every class."""

from torch import Tensor

from locum.common.method.calibration import estimate_prior
from locum.common.method.guides import SourceGuides
from locum.common.method.shift import Shift, among_classes

# Of a move that the site's diseases could also cause, the share that is put down to the camera
# where no sign says more.
CAMERA_SHARE = 0.6
# Another camera blurs the classes, so the site's diseases move its mean less far than they should.
CONTRAST = 0.5
_BLUR = 0.5  # the share of that contrast which a plainly new camera takes away
_STEPS = 15


def site_offset(
    guides: SourceGuides, sharpness: float, features: Tensor, shift: Shift, mix: Tensor | None
) -> Tensor:
    """The move of the mean, less what the site's class shares explain.

    A move outside the span of the class means is the camera's for certain. Within it, the shares
    and the camera each explain what the other leaves, so without a case mix they are estimated in
    turns. `sharpness` turns the guides' discriminant into calibrated evidence.
    """
    move = features.mean(dim=0) - guides.centre
    doubtful, share = among_classes(guides, move), max(CAMERA_SHARE, shift.new_camera)
    contrast = CONTRAST * (1 - _BLUR * shift.new_camera)

    def offset_under(shares: Tensor) -> Tensor:
        explained = contrast * shares @ (guides.means - guides.centre)
        return move - doubtful + share * (doubtful - explained)

    if mix is None:
        term, mix = sharpness * guides.discriminant, guides.shares
        evidence = term(features)
        for _ in range(_STEPS):
            mix = estimate_prior(evidence - offset_under(mix) @ term.weights, mix, steps=1)
    return offset_under(mix)
