"""Turning what a caller names (a class, a wire name or a pattern) into checked subjects."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from makaio_contracts import SUBJECTS, Event, Request
from makaio_contracts.base import KEY_PATTERN

from .errors import InvalidPayloadError

NO_KEY = "_"

_KEY = re.compile(KEY_PATTERN)
_SUBJECT = re.compile(r"(?=.{1,200}\Z)[\w:-]+(\.[\w:-]+)*", re.ASCII)
_CONNECTOR = re.compile(r"adapter:[^.*\s]+")


class Topic(NamedTuple):
    """A wire name or a pattern, with the classes that it covers."""

    name: str
    classes: tuple[Any, ...]
    fields: frozenset[str]

    def key(self, where: Mapping[str, object]) -> str | None:
        """The one routing key that this filter can match, if it names one."""
        for field, value in where.items():
            if all(c.address == field for c in self.classes if field in c.__struct_fields__):
                return key_of(value) or NO_KEY
        return None

    def check(self, where: Iterable[str]) -> None:
        """Refuse a filter that could never match."""
        for field in where:
            if field not in self.fields:
                hint = suggest(field, self.fields) or f" It has: {', '.join(sorted(self.fields))}."
                raise invalid(f"{self.name} has no field {field!r} to filter on.{hint}")


def invalid(message: str) -> InvalidPayloadError:
    return InvalidPayloadError("invalid_payload", message)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing."""
    import difflib

    nearest = difflib.get_close_matches(word[:200], list(known), 1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def is_subject(text: str) -> bool:
    return _SUBJECT.fullmatch(text) is not None


def is_key(text: str) -> bool:
    return _KEY.fullmatch(text) is not None


def as_key(label: str) -> str:
    """Any name, made fit to be a routing key."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", label)[:64]


def key_of(value: object) -> str | None:
    """An address as a routing key, or None if it cannot be one."""
    if value is None:
        return NO_KEY
    text = str(getattr(value, "value", value))  # An enum goes by its value.
    return text if _KEY.fullmatch(text) else None


def patterns_of(name: str) -> list[str]:
    """Everything that a subscriber can name to hear this subject."""
    parts = name.split(".")
    patterns = [name, *(".".join([*parts[:n], "*"]) for n in range(1, len(parts)))]
    # With a connector's events in "*", each would be built and heard twice.
    return patterns if _CONNECTOR.match(name) else [*patterns, "*"]


def check_namespace(namespace: str) -> None:
    names = [name for name, cls in SUBJECTS.items() if not cls.local]
    if _CONNECTOR.fullmatch(namespace) or any(n.startswith(f"{namespace}.") for n in names):
        return
    hint = suggest(namespace, {name.partition(".")[0] for name in names})
    raise invalid(f"No subject is in the namespace {namespace!r}.{hint}")


def resolve(namespace: str, subject: object, kind: type) -> Topic:
    """The events or requests (`kind`) that `subject` names, seen from a namespace."""
    if isinstance(subject, type):
        return _of_class(namespace, subject, kind)
    if not isinstance(subject, str):
        raise invalid(f"Expected a message class or a subject, got {type(subject).__name__}.")
    if not subject.endswith("*"):
        name = _absolute(namespace, subject)
        connector = _CONNECTOR.match(name)
        cls = SUBJECTS.get(name[connector.end() + 1 :] if connector else name)
        if cls is not None and cls.local == bool(connector):
            return _of_class(connector[0] if connector else namespace, cls, kind)
        raise _unknown(name, _known(name))
    return _of_pattern(_absolute(namespace, subject), kind, len(SUBJECTS))


def _absolute(namespace: str, name: str) -> str:
    return name if not namespace or name.startswith(f"{namespace}.") else f"{namespace}.{name}"


def _known(name: str) -> dict[str, Any]:
    """The subjects that share a world with `name`: its connector's, or all the others."""
    if connector := _CONNECTOR.match(name):
        return {f"{connector[0]}.{n}": cls for n, cls in SUBJECTS.items() if cls.local}
    return {n: cls for n, cls in SUBJECTS.items() if not cls.local}


def _unknown(name: str, known: Iterable[str]) -> InvalidPayloadError:
    hint = suggest(name, known) or " Define or import its class first."
    return invalid(f"Unknown subject {name[:200]!r}.{hint}")


@lru_cache(1024)
def _of_class(namespace: str, cls: Any, kind: type) -> Topic:
    if not issubclass(cls, Event | Request) or not hasattr(cls, "subject"):
        raise invalid(
            f"{cls.__name__} is not a subject. Use an Event or Request class that sets `subject`, "
            "or a pattern such as 'agent.*'."
        )
    name = cls.subject
    if not issubclass(cls, kind):
        use = "a request: use handle or request" if kind is Event else "an event: use on or emit"
        raise invalid(f"{name} is {use}.")
    if not is_subject(name):
        raise invalid(
            f"{name[:200]!r} is not a subject: use up to 200 of A-Z a-z 0-9 _ - and dots."
        )
    if cls.address is not None and cls.address not in cls.__struct_fields__:
        raise invalid(f"The address of {name}, {cls.address!r}, is not one of its fields.")
    if cls.local:
        if not _CONNECTOR.fullmatch(namespace):
            raise invalid(f"{cls.__name__} is a connector's: use bus.scoped('adapter:<name>').")
        name = f"{namespace}.{name}"
    elif _absolute(namespace, name) != name:
        raise invalid(f"{name} is outside this view's namespace, {namespace!r}.")
    return Topic(name, (cls,), frozenset(cls.__struct_fields__))


@lru_cache(1024)
def _of_pattern(pattern: str, kind: type, _subjects_defined: int) -> Topic:
    if kind is not Event:
        raise invalid(f"A request has one subject, and {pattern!r} is a pattern.")
    events = {name: cls for name, cls in _known(pattern).items() if issubclass(cls, Event)}
    classes = tuple(cls for name, cls in events.items() if pattern in patterns_of(name))
    if not classes:
        raise _unknown(pattern, {p for name in events for p in patterns_of(name)[1:]})
    return Topic(pattern, classes, frozenset(f for cls in classes for f in cls.__struct_fields__))
