"""A tool that draws a picture, which goes to the model and stays in the run's messages.

It needs a hosted model that takes images and calls tools. Name one in COVEY_MODEL, as in openai:gpt-6-luna. Covey's
local models take only text, so without one a script stands in. That calls the tool, but never looks at the picture.
"""

import os
import struct
import sys
import zlib

from covey import Agent, Media
from covey.testing import ScriptedModel, ToolCall


def swatch(red: int, green: int, blue: int) -> Media:
    """Draw a square of one colour. Each part is from 0 to 255."""
    size = 64
    header = struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + bytes([red, green, blue]) * size) * size)
    png = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + pixels, b"IEND"):
        png += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return Media(png, "image/png", "swatch.png")


script = [
    ToolCall("swatch", {"red": 0, "green": 128, "blue": 128}),
    "This reply is scripted. No model saw the picture.",
]
painter = Agent("painter", model=os.environ.get("COVEY_MODEL") or ScriptedModel(script), tools=[swatch])

result = painter.run_sync("Draw the colour 0, 128, 128, look at it, and name it.")
if result.status != "completed":
    sys.exit(f"The painter gave no answer. {result.error}")
print(result.output)
images = [image for message in result.messages for image in message.media]
for image in images:
    print(f"The tool made {image.name}: {len(image.data)} bytes of {image.media_type}")
if not images:
    print("The model answered without drawing anything.")
