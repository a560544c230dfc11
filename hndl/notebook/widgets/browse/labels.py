"""The names of the classes, or of the words, that a checkpoint's logits stand for."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ....errors import HNDLError
from ....pretrained.optional_imports import need
from ....pretrained.preprocessing import texts
from .choice import Choice


class Labels(NamedTuple):
    """`name` takes an index below `classes`. `remark` says so if the names are an assumption."""

    classes: int
    name: Callable[[int], str]
    remark: str = ""


def labels_of(choice: Choice, result: str, width: int) -> Labels | None:
    """The names along an axis of this width, or `None` if the result is not logits or the checkpoint gives none."""
    source = choice.opened.checkpoint.source
    if source is None or not _is_logits(choice, result):
        return None
    config = source.config
    if "architecture" in config and width == _timm_setting(config, "num_classes"):
        return _timm_labels(config, width)
    names = config.get("id2label")
    # A detector has one more logit than it has classes, for "no object".
    widths = (width, width - 1) if "num_queries" in config else (width,)
    if isinstance(names, Mapping) and len(names) in widths:
        return Labels(len(names), lambda index: str(names.get(str(index), index)))
    if (choice.opened.kind == "text" or choice.opened.request.decodes) and width == config.get("vocab_size"):
        return _vocabulary(choice, width)
    return None


def _is_logits(choice: Choice, result: str) -> bool:
    """Whether it is that output, or the last linear layer of a pass that ends in it, such as a ResNet's `fc`."""
    opened = choice.opened
    if not choice.layers:
        return result == "logits"
    assert opened.tree
    layer = opened.tree.layers[result]
    ends_the_pass = layer.share == 1
    return ends_the_pass and "logits" in opened.results and layer.shape == ("B", *opened.results["logits"])


def _timm_setting(config: Mapping[str, Any], key: str) -> Any:
    """timm lets a setting at the top of config.json override that in `pretrained_cfg`."""
    inner = config.get("pretrained_cfg")
    return config.get(key, inner.get(key) if isinstance(inner, Mapping) else None)


def _timm_labels(config: Mapping[str, Any], width: int) -> Labels | None:
    names = _timm_setting(config, "label_names") or _timm_setting(config, "labels")
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if isinstance(names, Mapping):
        descriptions = _timm_setting(config, "label_descriptions")
        described = descriptions if isinstance(descriptions, Mapping) else {}
        own = {key: str(described.get(str(name), name)) for key, name in names.items()}
        return Labels(width, lambda index: own.get(str(index), str(index)))

    # timm stores no names for ImageNet, and tells its subsets apart by their numbers of classes.
    data = need("timm.data")
    if (subset := data.infer_imagenet_subset({"num_classes": width})) is None:
        return None
    tagged = re.search(r"in\d+k", str(_timm_setting(config, "tag")))
    remark = "" if tagged else f"The checkpoint names no classes. These are ImageNet's, which also has {width:,}."
    return Labels(width, data.ImageNetInfo(subset).index_to_description, remark)


def _vocabulary(choice: Choice, width: int) -> Labels | None:
    checkpoint = choice.opened.checkpoint
    try:
        texts.spell(checkpoint, [])
    except HNDLError:  # ids can be previewed without a tokenizer
        return None
    return Labels(width, lambda index: texts.spell(checkpoint, [index])[0].strip() or "·")
