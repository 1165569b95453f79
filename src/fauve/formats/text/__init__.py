"""Tables of text, as people and archives save them."""

from fauve.formats.text.sheets import text_sheets

__all__ = ["text_sheets"]
