"""What an MCP server sends, as text and media."""

import base64
import json

from mcp import types

from covey.agents.core._errors import ToolError
from covey.agents.core._messages import Media
from covey.agents.core._tool_arguments import is_whole


def read_result(result: types.CallToolResult) -> str | list[str | Media]:
    parts = [read_block(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    if result.structured_content is not None and not _repeats_content(result, texts):
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
        parts.append(texts[-1])
    if result.is_error:
        raise ToolError("\n".join(texts) or "The tool failed, and gave no reason.")
    return "\n".join(texts) if len(texts) == len(parts) else parts


def _repeats_content(result: types.CallToolResult, texts: list[str]) -> bool:
    """Whether the blocks already say what `structuredContent` does. Most servers send both, and tokens cost money."""
    forms = [result.structured_content]
    if isinstance(forms[0], dict) and len(forms[0]) == 1:
        forms += forms[0].values()  # SDKs wrap what is not an object, as in {"result": 5}.
    blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
    for form in forms if blocks else ():
        items = form if isinstance(form, list) else []  # SDKs write a list as one block for each item.
        if form == blocks or any(_says(text, form) for text in texts):
            return True
        if items and len(items) == len(texts) and all(map(_says, texts, items)):
            return True
    return False


def _says(text: str, value: object) -> bool:
    return text == value or (is_whole(text) and json.loads(text) == value)


def read_block(block: types.ContentBlock) -> str | Media:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _media(block.data, block.mime_type)
        case types.ResourceLink():
            return f"[{block.name}: {block.uri}]"
    return read_contents(block.resource)


def read_contents(resource: types.TextResourceContents | types.BlobResourceContents) -> str | Media:
    if isinstance(resource, types.TextResourceContents):
        return resource.text
    return _media(resource.blob, resource.mime_type or "application/octet-stream", str(resource.uri))


def _media(data: str, media_type: str, name: str = "") -> Media | str:
    """The attachment, or a note if it is damaged. An error would make the model repeat a call that worked."""
    try:
        return Media(base64.b64decode(data), media_type, name)
    except ValueError:
        return f"[An attachment ({media_type}) is left out: its data is damaged.]"
