"""Applying a web page's CSS, as far as it hides, strikes out or raises text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from covey.agents.core._decoding import normalised
from covey.agents.memory._document import Document

if TYPE_CHECKING:
    import turbohtml

NO_TEXT = "script, style, template, nav, datalist, input[type=hidden i], input[type=password i]"

_STRUCK_OUT = "del, s, strike, [style*=line-through i]"
_SHOWN_ON_DEMAND = "[role=tabpanel], [hidden=until-found]"
_SHEET = "link[rel~=stylesheet i][href]:not([rel~=alternate i], [disabled])"
_RULE_GROUP = re.compile(r"@(media|layer)\b([^{};@]*+)\{((?:[^{}]++|\{[^{}]*+\})*+)\}", re.IGNORECASE)
_WIDE_SCREEN = re.compile(r"(?:\s|only|all|screen|and|\(\s*(?:min-width\s*:|width\s*>)[^()]*\))*+", re.IGNORECASE)
_TELLING_CLASS = re.compile(
    r"(?:is-)?(?:hidden|hide|invisible|d-none|old|deleted|obsolete)|(?:old|was)[-_]?price|price[-_]*(?:old|was)"
    r"|(?:.*[-_])?(?:strike|struck|line-through|crossed-out).*",
    re.IGNORECASE,
)
"""Names that are usual for a class that hides text or strikes it out."""


def sheet_addresses(html: str) -> list[str]:
    import turbohtml

    return list(dict.fromkeys(link.attr("href") or "" for link in turbohtml.parse(html).select(_SHEET)))


def apply_css(page: turbohtml.Document, sheets: Mapping[str, str], document: Document) -> None:
    """Remove what is hidden or struck out, and give other styled text the tag that means the same."""
    unread = _embed_sheets(page, sheets)
    styles = "\n".join(sheet.text for sheet in page.select("style"))
    struck = _struck_out(page)
    hidden = _apply_computed_styles(page)
    document.warn_count("Hidden elements were left out", sum(bool(element.text.strip()) for element in hidden))
    for element in *struck, *hidden:
        element.extract()
    # Most saved pages link to a sheet that is not at hand, so that alone is no cause for a warning.
    if unread or "@import" in styles:
        document.warn(
            "A style sheet is not in the folder or is imported, so text that it may hide or strike out was read, "
            "in the classes",
            _telling_classes(page),
        )


def _embed_sheets(page: turbohtml.Document, sheets: Mapping[str, str]) -> bool:
    """Leave the page with plain <style> elements for a wide screen. True if it links to a sheet that is not given."""
    from turbohtml import Element, Text

    # The page was normalised before it was parsed, so addresses and the names of classes match only in that form.
    sheets = {normalised(address): normalised(css) for address, css in sheets.items()}
    unread, embedded = False, set[str]()
    for element in reversed(page.select(f"style, {_SHEET}")):  # of two links to one sheet, the last counts
        address = normalised(element.attr("href") or "")
        if not _is_for_wide_screen(element.attr("media") or "") or address in embedded:
            element.extract()
        elif element.tag == "style":
            element.set_text(_ungrouped(element.text))
        elif address in sheets:
            embedded.add(address)
            element.replace_with(Element("style", None, [Text(_ungrouped(sheets[address]))]))
        else:
            unread = True
    return unread


def _ungrouped(css: str) -> str:
    """turbohtml skips the rules in @media and @layer, which often show again what another rule hides."""

    def rules(group: re.Match[str]) -> str:
        return group[3] if group[1].lower() == "layer" or _is_for_wide_screen(group[2]) else ""

    for _ in range(3):  # groups can be nested, and each pass opens the innermost
        css = _RULE_GROUP.sub(rules, css)
    return css


def _is_for_wide_screen(media: str) -> bool:
    return any(map(_WIDE_SCREEN.fullmatch, media.split(",")))


def _struck_out(page: turbohtml.Document) -> list[turbohtml.Element]:
    """turbohtml computes no text-decoration, so the rules are matched here."""
    from turbohtml import SelectorSyntaxError
    from turbohtml.cssom import StyleSheet

    struck = page.select(_STRUCK_OUT)
    for rule in (rule for sheet in page.select("style") for rule in StyleSheet(sheet.text).rules):
        if "line-through" in rule.style.text:
            with suppress(SelectorSyntaxError):  # a browser skips such a rule too
                struck += page.select(rule.selector_text)
    return struck


def _apply_computed_styles(page: turbohtml.Document) -> list[turbohtml.Element]:
    """Tag the spans that are raised, lowered or blocks. Returns the hidden elements."""
    from turbohtml import Element
    from turbohtml.cssom import computed_style

    # A page that is invisible as a whole is only waiting for a script to show it.
    is_page_visible = all(computed_style(body).get("visibility") != "hidden" for body in page.select("body"))
    hidden = []
    for element, style in [(element, computed_style(element)) for element in page.select("body *")]:
        is_invisible = is_page_visible and style.get("visibility") == "hidden"
        unseen = "hidden" in element.attrs or style.get("display") == "none" or is_invisible
        if unseen and not element.matches(f"{NO_TEXT}, {_SHOWN_ON_DEMAND}"):
            if not element.closest(NO_TEXT):
                hidden.append(element)
        elif (tag := {"super": "sup", "sub": "sub"}.get(style.get("vertical-align") or "")) and element.tag == "span":
            element.wrap_children(Element(tag))
        elif element.tag == "span" and style.get("display") in ("block", "flex", "grid"):
            element.wrap_children(Element("div"))
    return hidden


def _telling_classes(page: turbohtml.Document) -> list[str]:
    names = set[str]()
    for element in page.select("body [class]"):
        telling = list(filter(_TELLING_CLASS.fullmatch, (element.attr("class") or "").split()))
        if telling and element.text.strip() and not element.closest(NO_TEXT):
            names.update(telling)
    return sorted(names)
