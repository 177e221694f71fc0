"""Makes up the annotations of COCO's format, for the libraries that read them."""

from __future__ import annotations

import json
import os
import random
from collections.abc import Callable
from functools import partial
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap_if_present
from ._folders import is_held_out
from ._makers import Maker
from ._missing import provide, shown
from .images import SIDE

_TRAINING, _HELD_OUT = 1024, 64
# COCO's own first eleven have no gaps, so they suit code that maps its ids.
_CATEGORIES = range(1, 11)
_KEYPOINTS = 17


def install(probe: Probe) -> None:
    for module in ("pycocotools.coco", "faster_coco_eval.core.coco"):
        probe.imports.after(module, partial(wrap_if_present, path="COCO.__init__", replacement=_read))


def _read(read: Callable[..., None], coco: Any, /, annotation_file: Any = None, *args: Any, **kwargs: Any) -> None:
    provide(annotation_file, Maker("data", _annotations))
    read(coco, annotation_file, *args, **kwargs)


def _annotations(name: str) -> tuple[bytes, str]:
    chance = random.Random(shown(name))
    count = _HELD_OUT if is_held_out(os.path.basename(name)) else _TRAINING
    numbers = chance.sample(range(1, 1_000_000), count)
    owners = [number for number in numbers for _ in range(chance.randint(1, 4))]
    document = {
        "info": {},
        "licenses": [],
        "categories": [{"id": each, "name": f"class {each}", "supercategory": "thing"} for each in _CATEGORIES],
        "images": [{"id": each, "file_name": f"{each:012}.jpg", "width": SIDE, "height": SIDE} for each in numbers],
        "annotations": [{"id": own, "image_id": image, **_object(chance)} for own, image in enumerate(owners, 1)],
    }
    return json.dumps(document).encode(), f"{count:,} made-up images with boxes, outlines, keypoints and captions"


def _object(chance: random.Random) -> dict[str, Any]:
    left, top = (chance.randrange(SIDE // 2) for _ in range(2))
    width, height = (chance.randrange(SIDE // 8, SIDE // 2) for _ in range(2))
    right, bottom, category = left + width, top + height, chance.choice(_CATEGORIES)
    points = [(chance.randrange(left, right), chance.randrange(top, bottom), 2) for _ in range(_KEYPOINTS)]
    return {
        "category_id": category,
        "bbox": [left, top, width, height],
        "area": width * height,
        "iscrowd": 0,
        "segmentation": [[left, top, right, top, right, bottom, left, bottom]],
        "keypoints": [value for point in points for value in point],
        "num_keypoints": _KEYPOINTS,
        "caption": f"a thing of class {category} that is {width} wide and {height} high",
    }
