"""The training methods. Each defines a `RECIPE`, which has a name in `stylegan.config.choices.RECIPES`."""
