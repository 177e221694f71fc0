"""Makes up images and sound."""

from __future__ import annotations

import io
import os
import random
import re

from ..state import Probe
from ._makers import MAKERS, Maker
from ._missing import shown, words_of

SIDE = 256
_LARGEST_SIDE = 2048
# Smooth images are small and quick to decode.
_COARSE = (8, 8)
_MASK = re.compile(r"\b(masks?|labels?|segs?|segmentations?|annotations?|trimaps?)\b")
_SIZE = re.compile(r"(?<!\d)([1-9]\d{1,3})x([1-9]\d{1,3})(?!\d)")
_SAMPLE_RATE = 16_000
_SECONDS = 2


def install(probe: Probe) -> None:
    for ending in (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm"):
        MAKERS[ending] = Maker("data", _image, is_one_sample=True)
    MAKERS[".wav"] = Maker("data", _sound, is_one_sample=True)


def _image(name: str) -> tuple[bytes, str]:
    from PIL import Image

    chance, ending = random.Random(shown(name)), os.path.splitext(name)[1].lower()
    stated = _SIZE.search(shown(name))
    width, height = (min(int(side), _LARGEST_SIDE) for side in stated.groups()) if stated else (SIDE, SIDE)
    image = Image.frombytes("RGB", _COARSE, chance.randbytes(3 * _COARSE[0] * _COARSE[1]))
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    # Classes 0 and 1 suit any model. JPEG would blur them.
    is_mask = ending not in (".jpg", ".jpeg") and _MASK.search(words_of(" ".join(name.split("/")[-3:])))
    if is_mask:
        image = image.convert("L").point(lambda value: value // 128)
    content = io.BytesIO()
    # Pillow takes the format from this.
    content.name = f"image{ending}"
    image.save(content)
    return content.getvalue(), f"random {'masks' if is_mask else 'images'} of {width}x{height}"


def _sound(name: str) -> tuple[bytes, str]:
    import wave

    content = io.BytesIO()
    with wave.open(content, "wb") as sound:
        sound.setparams((1, 2, _SAMPLE_RATE, 0, "NONE", ""))
        sound.writeframes(random.Random(shown(name)).randbytes(2 * _SAMPLE_RATE * _SECONDS))
    return content.getvalue(), f"{_SECONDS} seconds of noise at {_SAMPLE_RATE // 1000} kHz"
