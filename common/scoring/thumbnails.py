"""Small pictures of a model's mistakes, which a report carries within itself."""

import base64
import io

from locum.common.data.errors import ImageError
from locum.common.data.images import ImageLike, decode

SHOWN = 48  # mistakes
_SIZE = 256  # pixels


def thumbnail(image: ImageLike) -> str | None:
    """A data URL, with none of the file's tags. None if the image can no longer be read."""
    try:
        picture, out = decode(image, _SIZE), io.BytesIO()
    except ImageError:
        return None
    picture.thumbnail((_SIZE, _SIZE))
    picture.info.clear()
    picture.save(out, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(out.getvalue()).decode()
