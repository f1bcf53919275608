"""The objects that go into every checkpoint, by name."""

from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

from stylegan.checkpoint.index import HEADER_KEYS
from stylegan.errors import InputError

Objects = Mapping[str, Any] | list[Any] | tuple[Any, ...]


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if not isinstance(name, str) or not name:
            raise InputError(f"A checkpoint entry needs text for a name, not {name!r}.")
        if name in HEADER_KEYS:
            raise InputError(f"A checkpoint entry cannot be called {name!r}: the file has its own.")


class Registry:
    def __init__(self) -> None:
        self.objects: dict[str, Any] = {}

    def add(self, objects: Objects) -> None:
        if type(objects) in (list, tuple):
            objects = self._named_by_type(objects)
        if not isinstance(objects, Mapping):
            raise InputError(f"Register objects in a dict by name, or in a list, not as a {type(objects).__name__}.")
        check_names(objects)
        self.objects.update(objects)

    def beside(self, entries: Mapping[str, Any]) -> dict[str, Any]:
        """Merge the registered objects with the extra `entries` of one save. Raises if a name is in both."""
        check_names(entries)
        if clashes := [name for name in entries if name in self.objects]:
            raise InputError(
                f"The entry {clashes[0]!r} would overwrite the registered object of that name. "
                "Call it something else, or pass the new value to register()."
            )
        return {**self.objects, **entries}

    def put_back(self, restored: Mapping[str, Any]) -> None:
        """Store restored values in the registry. Dicts and lists are updated in place, and others are replaced."""
        for name, value in restored.items():
            current = self.objects[name]
            if value is current:
                continue
            if isinstance(current, MutableMapping) and isinstance(value, Mapping):
                current.clear()
                current.update(value)
            elif isinstance(current, list) and isinstance(value, list):
                current[:] = value
            else:
                self.objects[name] = value

    def _named_by_type(self, objects: Iterable[Any]) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for value in objects:
            name = type(value).__name__
            if name in named or name in self.objects:
                raise InputError(f"Two registered objects would be called {name!r}. Register them by name.")
            named[name] = value
        return named
