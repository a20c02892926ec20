"""Decoding the images that files embed."""

from io import BytesIO

import numpy as np

from simulator.transitions.arrays import Array

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def decode(data: bytes, kind: str, height: int, width: int, mode: str) -> Array:
    """One image of a known size, as bytes in HWC order. Raises ValueError if it is anything else."""
    from PIL import Image

    try:
        with Image.open(BytesIO(data), formats=[kind]) as image:
            if image.size != (width, height):
                raise ValueError(f"an image is {image.height}x{image.width}, not {height}x{width}")
            return np.asarray(image if image.mode == mode else image.convert(mode))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"a {kind} image cannot be decoded") from error


def split_pngs(data: bytes) -> list[bytes]:
    """PNG files that lie back to back. Their chunks are walked, since pixels can look like a signature."""
    images = []
    start = 0
    while data.startswith(_PNG_SIGNATURE, start):
        end, chunk = start + len(_PNG_SIGNATURE), b""
        while chunk != b"IEND" and end < len(data):
            chunk = data[end + 4 : end + 8]
            end += 12 + int.from_bytes(data[end : end + 4])
        images.append(data[start:end])
        start = end
    return images
