"""The registries of recipes, losses, discriminators and optimisers that a config can name.

To add one, give it a line here, or set an item before loading a config. A line holds a `module:attribute` path, and not
the object, so that a misspelt name is refused before JAX is imported.
"""

import pkgutil
from typing import Any


class Choices(dict[str, Any]):
    """A registry by name. A value is an object, or a `module:attribute` path that is imported when it is looked up."""

    def __getitem__(self, name: str) -> Any:
        part = super().__getitem__(name)
        return pkgutil.resolve_name(part) if isinstance(part, str) else part

    def check(self, name: str) -> str:
        if name not in self:
            raise ValueError(f"{name!r} is not a choice. Use one of: {', '.join(self)}.")
        return name


RECIPES = Choices(
    stylegan2="stylegan.gan.recipes.stylegan2:RECIPE",
    adapt="stylegan.gan.recipes.adapt:RECIPE",
    fast="stylegan.gan.recipes.fast:RECIPE",
)
LOSSES = Choices(
    logistic="stylegan.gan.adversarial:LOGISTIC",
    hinge="stylegan.gan.adversarial:HINGE",
    relativistic="stylegan.gan.adversarial:RELATIVISTIC",
)
DISCRIMINATORS = Choices(
    resnet="stylegan.gan.discriminators:STYLEGAN2",
    orig="stylegan.gan.discriminators:STYLEGAN2",
)
OPTIMIZERS = Choices(
    lazy_adam="stylegan.gan.optimizers:lazy_adam",
)
