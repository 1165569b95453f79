"""A FITS header whose values are parsed only when asked for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

CARD = 80

_TEXT = re.compile(r"\s*'((?:[^']|'')*)'")
_INTEGER = re.compile(r"[+-]?\d+")


class Header(Mapping[str, Any]):
    """Keys may be in any case, and are given without HIERARCH."""

    _beneath: Header | None = None

    def __init__(self, cards: str) -> None:
        self._cards = cards
        # Backwards, so that the first of a repeated key counts.
        places = range(len(cards) - CARD, -1, -CARD)
        self._places = {cards[i : i + 8].rstrip(): i for i in places if cards[i + 8] == "="}
        if "HIERARCH " in cards:
            for i in places:
                if cards.startswith("HIERARCH ", i) and "=" in (card := cards[i + 9 : i + CARD]):
                    self._places[card.partition("=")[0].strip().upper()] = i

    def over(self, other: Header) -> Header:
        """Return a header that looks in `other` for the keys that this one lacks."""
        both = Header("")
        both._cards, both._places, both._beneath = self._cards, self._places, other
        return both

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None and key not in self:
            raise KeyError(key)
        return value

    def get(self, key: str, default: Any = None) -> Any:
        if (place := self._places.get(key.upper())) is None:
            return default if self._beneath is None else self._beneath.get(key, default)
        value = self._cards[place : place + CARD].partition("=")[2]
        if not (text := _TEXT.match(value)):
            return _literal(value.partition("/")[0].strip())
        whole = text[1].rstrip()
        while whole.endswith("&") and self._cards.startswith("CONTINUE", place := place + CARD):
            text = _TEXT.match(self._cards[place + 8 : place + CARD])
            whole = whole[:-1] + (text[1].rstrip() if text else "")
        return whole.replace("''", "'")

    def __contains__(self, key: object) -> bool:
        return str(key).upper() in self._places or key in (self._beneath or ())

    def __iter__(self) -> Iterator[str]:
        return reversed(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def text(self, key: str) -> str:
        """Return a value as text in upper case, or "" if there is none."""
        value = self.get(key)
        return "" if value is None else str(value).strip().upper()

    def first(self, *keys: str) -> Any:
        """Return the value of the first of `keys` that has one, or None."""
        return next((value for key in keys if (value := self.get(key)) not in (None, "")), None)


def _literal(value: str) -> Any:
    if value in ("T", "F", ""):
        return value == "T" if value else None
    if _INTEGER.fullmatch(value):
        return int(value)
    try:
        return float(value.upper().replace("D", "E"))
    except ValueError:
        return value
