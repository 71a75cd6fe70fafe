"""What a Word file's styles do to its text that the converter misses: hiding, striking out and numbering headings."""

import re
from collections.abc import Iterator
from typing import TypeAlias
from xml.etree.ElementTree import Element, SubElement, TreeBuilder, tostring
from xml.parsers import expat

from covey.agents.memory._document import Document

_Properties: TypeAlias = dict[str, str]

_TEXT_PART = re.compile(r"word/(?:document|header|footer|footnotes|endnotes)\d*\.xml")
_EFFECTS = ("w:vanish", "w:strike", "w:dstrike")


def apply_styles(parts: dict[str, bytes], document: Document) -> None:
    """Give each run the effects of its styles as its own, since the converter ignores them in headings.

    Warns of hidden text and of numbered headings, as the converter drops the text and the numbers without a word.
    """
    styles = _styles(_parsed(parts.get("word/styles.xml")))
    numbered_levels = set(_numbered_levels(_parsed(parts.get("word/numbering.xml"))))
    hidden = numbered = 0
    for name in filter(_TEXT_PART.fullmatch, parts):
        root, is_changed = _parsed(parts[name]), False
        for paragraph in root.iter("w:p"):
            own = _properties(paragraph, "w:pPr")
            style = styles.get(own.get("w:pStyle", ""), {})
            numbered += _is_numbered_heading(style | own, numbered_levels)
            for run in _runs(paragraph):
                is_changed |= _add_effects(run, style, styles)
                hidden += _is_on(_properties(run, "w:rPr"), "w:vanish") and bool(_children(run, "w:t"))
        if is_changed:
            parts[name] = tostring(root, "utf-8")
    document.warn_count("Hidden text was left out", hidden)
    document.warn_count("The automatic numbers of headings were left out", numbered)


def _add_effects(run: Element, paragraph_style: _Properties, styles: dict[str, _Properties]) -> bool:
    """True if the run was changed. An effect that it sets for itself overrules its styles."""
    own = _properties(run, "w:rPr")
    character_style, is_changed = styles.get(own.get("w:rStyle", ""), {}), False
    for effect in _EFFECTS:
        count = _is_on(paragraph_style, effect) + _is_on(character_style, effect)
        if count and effect not in own:
            if not _children(run, "w:rPr"):
                run.insert(0, Element("w:rPr"))
            # Two styles cancel each other, as italics within italics do. Only a double strike does not toggle.
            is_on = count == 1 or effect == "w:dstrike"
            SubElement(_children(run, "w:rPr")[0], effect, {"w:val": str(int(is_on))})
            is_changed = True
    return is_changed


def _is_numbered_heading(paragraph: _Properties, numbered_levels: set[tuple[str, str]]) -> bool:
    is_heading = paragraph.get("w:outlineLvl", "9") != "9"  # 9 is body text
    return is_heading and (paragraph.get("w:numId"), paragraph.get("w:ilvl", "0")) in numbered_levels


def _styles(root: Element) -> dict[str, _Properties]:
    """The properties of each style by its id, with those that it inherits."""
    own = {
        style.get("w:styleId", ""): _values(style) | _properties(style, "w:pPr") | _properties(style, "w:rPr")
        for style in root.iter("w:style")
    }
    styles = dict[str, _Properties]()
    for name in own:
        chain = dict[str, _Properties]()
        while name in own and name not in styles and name not in chain:
            chain[name], name = own[name], own[name].get("w:basedOn", "")
        inherited = styles.get(name, {})
        for each, properties in reversed(chain.items()):
            styles[each] = inherited = inherited | properties
    return styles


def _numbered_levels(root: Element) -> Iterator[tuple[str, str]]:
    """The id of each list with each of its levels that shows a number. Headings may be in a list that shows none."""
    definitions = {each.get("w:abstractNumId"): each for each in root.iter("w:abstractNum")}
    for each in root.iter("w:num"):
        levels = _children(definitions.get(_values(each).get("w:abstractNumId"), each), "w:lvl")
        unnumbered = {level.get("w:ilvl") for level in levels if _values(level).get("w:numFmt") in ("none", "bullet")}
        yield from ((each.get("w:numId", ""), level) for level in "012345678" if level not in unnumbered)


def _runs(element: Element) -> Iterator[Element]:
    """Also those in links and insertions, but not those of a text box, which has its own paragraphs."""
    for child in element:
        yield from [child] if child.tag == "w:r" else _runs(child)


def _is_on(properties: _Properties, name: str) -> bool:
    return properties.get(name, "0") not in ("0", "false", "off")


def _properties(element: Element, tag: str) -> _Properties:
    """The values in the element's child `tag`, with those of its numbering."""
    groups = [group for child in _children(element, tag) for group in (child, *_children(child, "w:numPr"))]
    return {name: value for group in groups for name, value in _values(group).items()}


def _values(element: Element) -> _Properties:
    return {child.tag: child.get("w:val", "") for child in element}


def _children(element: Element, tag: str) -> list[Element]:
    return [child for child in element if child.tag == tag]


def _parsed(xml: bytes | None) -> Element:
    """Tags keep their prefixes, which the converter relies on and ElementTree's own parser would rename."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.Parse(xml or b"<missing/>", True)
    return builder.close()
