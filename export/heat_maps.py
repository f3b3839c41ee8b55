"""Heat maps as files."""

import hashlib
import os
import re
from pathlib import Path

from locum.common.data.folders import HEAT_MAP_SUFFIX
from locum.common.system.files import replacing
from locum.export.predictor import Prediction, Predictor


def write_heat_maps(folder: Path, predictor: Predictor, result: Prediction) -> int:
    """One for the class or for each named finding, and one for each alert. Returns how many."""
    if result.foreign:
        return 0
    named = result.findings if predictor.manifest.findings else [result.prediction]
    names = dict.fromkeys(filter(None, (*named, *result.alerts)))
    for name in names:
        # Images in different folders often share a name.
        origin = hashlib.sha256(os.fsencode(result.path.absolute()) + name.encode()).hexdigest()
        label = re.sub(r"\W+", "-", name)[:20]
        file = f"{result.path.stem[:50]}.{label}.{origin[:8]}{HEAT_MAP_SUFFIX}"
        picture = predictor.heat_map(result.path, name)
        with replacing(folder / file) as scratch:
            picture.save(scratch, "PNG")
    return len(names)
