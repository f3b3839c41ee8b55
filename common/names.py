"""The names and seeds that studies, manifests and messages hold."""

from typing import Annotated

from pydantic import AfterValidator, Field

MAX_NEW_CLASSES = 100  # at one site
MIN_SITES = 3  # of a secure sum. In a sum of two, each would learn the other's values.


def check_site_name(name: str) -> str:
    """A site's name becomes a folder's name."""
    if not (name[:1].isalnum() and len(name) <= 64 and all(c.isalnum() or c in "-_" for c in name)):
        raise ValueError(f"{name!r} is no site name: use up to 64 letters, digits, '-' and '_'")
    return name


def check_class_name(name: str) -> str:
    """A new class's name is shown to the coordinator, and at other sites."""
    name = " ".join(name.split())
    if not (0 < len(name) <= 64 and name.isprintable()) or set(name) & set("=:,;"):
        raise ValueError(f"{name[:70]!r} is no class name: use up to 64 characters, and no = : , ;")
    return name


ClassName = Annotated[str, AfterValidator(check_class_name)]
SiteName = Annotated[str, AfterValidator(check_site_name)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
