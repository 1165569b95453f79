"""A FITS header whose values are parsed only when asked for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

CARD = 80

_TEXT = re.compile(rb"\s*'((?:[^']|'')*)'")
_LONG_KEY = re.compile(rb"HIERARCH ([^=]{1,70})=")


class Header(Mapping[str, Any]):
    """Keys may be in any case, and are given without HIERARCH."""

    def __init__(self, cards: bytes) -> None:
        self.cards = cards
        starts = np.ndarray(len(cards) // CARD, "S9", cards, strides=CARD).tolist()
        # Backwards, so that the first of a repeated key counts.
        places = range(len(cards) - CARD, -1, -CARD)
        self._places = dict(zip(reversed(starts), places, strict=True))
        self._beneath: Header | None = None
        if b"HIERARCH " in self._places:
            for place in places:
                if long := _LONG_KEY.match(cards, place):
                    self._places[b"%-8b=" % long[1].strip().upper()] = place

    def over(self, other: Header) -> Header:
        """Return a header that looks in `other` for the keys that this one lacks."""
        if other is self:
            return self
        both = object.__new__(Header)
        both.cards, both._places, both._beneath = self.cards, self._places, other
        return both

    def get(self, key: str, default: Any = None) -> Any:
        if (place := self._places.get(_start(key))) is None:
            return default if self._beneath is None else self._beneath.get(key, default)
        value = _value(self.cards[place : place + CARD])
        while isinstance(value, str) and value.endswith("&"):
            if not self.cards.startswith(b"CONTINUE", place := place + CARD):
                break
            value = value[:-1] + (_value(b"=" + self.cards[place + 8 : place + CARD]) or "")
        return value

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None and key not in self:
            raise KeyError(key)
        return value

    def __contains__(self, key: object) -> bool:
        return _start(key) in self._places or (self._beneath is not None and key in self._beneath)

    def __iter__(self) -> Iterator[str]:
        starts = (start for start in reversed(self._places) if start.endswith(b"="))
        return (start[:-1].rstrip().decode("latin-1") for start in starts)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def text(self, key: str) -> str:
        """Return a value as text in upper case, or "" if there is none."""
        value = self.get(key)
        return "" if value is None else str(value).strip().upper()

    def first(self, *keys: str) -> Any:
        """Return the value of the first of `keys` that has one, or None."""
        for key in keys:
            if (value := self.get(key)) is not None and value != "":
                return value
        return None


@lru_cache(maxsize=4096)
def _start(key: str) -> bytes:
    return b"%-8b=" % key.upper().encode()


# A survey's files repeat most of their cards.
@lru_cache(maxsize=4096)
def _value(card: bytes) -> Any:
    value = card.partition(b"=")[2]
    if text := _TEXT.match(value):
        return text[1].rstrip().replace(b"''", b"'").decode("latin-1")
    literal = value.partition(b"/")[0].strip().decode("latin-1")
    if literal in ("T", "F", ""):
        return literal == "T" if literal else None
    if re.fullmatch(r"[+-]?[0-9]+", literal):
        return int(literal)
    try:
        return float(literal.upper().replace("D", "E"))
    except ValueError:
        return literal
