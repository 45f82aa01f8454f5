"""Reading the mappings of a YAML spec, whose values all arrive as text, with messages that name each mistake."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from advyolo.core.errors import InputError, require, unknown
from advyolo.core.parsing import lower_keys

T = TypeVar("T")


@dataclass(frozen=True)
class Section:
    """One mapping of a spec that has fixed keys, such as `train` or a grid. `values` has those keys in lower case."""

    values: dict[str, Any]

    @classmethod
    def read(cls, content: Any, where: str, needed: Collection[str] = (), optional: Collection[str] = ()) -> "Section":
        """Check that a mapping has every needed key, and no unknown one. `where` names it in messages."""
        values = lower_keys(as_mapping(content, where))
        require(len(values) == len(content), f"{where} has a key twice")
        for key in values:
            if key not in needed and key not in optional:
                raise unknown(f"key in {where}:", key, [*needed, *optional])
        for key in needed:
            require(key in values, f"{where} lacks {key!r}")
        return cls(values)

    def entries(self, key: str) -> dict[str, Any]:
        """Give the mapping under a key, whose own keys are the user's names. It is empty if the key is absent."""
        return as_mapping(self.values.get(key, {}), key)

    def many(self, key: str, convert: Callable[[str], T]) -> list[T]:
        """Convert the value or the list of values under a key. The list is empty if the key is absent."""
        texts = as_list(self.values.get(key, []))
        require(all(isinstance(text, str) for text in texts), f"{key} should be a value or a list of values")
        # Outside brackets, "4,8" could be two values or one with a decimal comma.
        has_comma = any("," in text for text in texts)
        require(not has_comma, f"{key}: write several values as [a, b], and decimals with a point")
        try:
            return [convert(text.strip()) for text in texts]
        except ValueError as error:
            raise InputError(f"{key}: {error}") from error

    def one(self, key: str, convert: Callable[[str], T]) -> T | None:
        """Convert the single value under a key, or give None if the key is absent."""
        values = self.many(key, convert)
        require(len(values) <= 1, f"{key} takes one value")
        return values[0] if values else None


def as_mapping(content: Any, where: str) -> dict[str, Any]:
    """Give content that must be a mapping, or refuse it."""
    require(isinstance(content, dict), f"{where} should hold lines of the form 'key: value'")
    return content


def as_list(content: Any) -> list[Any]:
    """Give a list as it is, and anything else as a list of one."""
    return content if isinstance(content, list) else [content]
