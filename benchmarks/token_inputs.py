"""Padded batches of real text for any model that takes `input_ids`."""

from pathlib import Path

import numpy as np
import onnx

from embed_sentences import SENTENCES
from networks import weights_of
from real_inputs import Feeds, declared_inputs
from texts import FIELDS, Encoder

ANY_TOKENIZER, SMALL_VOCABULARY = "google-bert/bert-base-uncased", 1000
PAST_LENGTHS = (7, 0, 20)


def with_past(feeds: Feeds, pasts: list[onnx.ValueInfoProto], length: int) -> Feeds:
    """Noise for the keys and values of earlier tokens, some of which are padding."""
    batch, dice = len(feeds["input_ids"]), np.random.default_rng(length)
    earlier = np.arange(length) >= np.arange(batch)[:, None]
    feeds = {**feeds, "attention_mask": np.hstack([earlier, feeds["attention_mask"]])}
    for value in pasts:
        _, heads, _, size = (dim.dim_value for dim in value.type.tensor_type.shape.dim)
        feeds[value.name] = dice.standard_normal((batch, heads, length, size), np.float32)
    return feeds


def token_feeds(model: Path) -> list[Feeds]:
    """A lone sentence, a batch of them, and a batch with a long text. A decoder's first run has one new token."""
    inputs, weights = declared_inputs(model), weights_of(model)
    pasts = [value for value in inputs if value.name.startswith("past")]
    is_from_hub = "/" in weights
    encode, lines = Encoder(weights if is_from_hub else ANY_TOKENIZER, list(FIELDS)), SENTENCES.read_text().splitlines()
    runs = [encode(lines[:1]), encode(lines[1:7]), encode([lines[7], " ".join(lines[8:18]), lines[18]])]
    if pasts:
        runs[0] = {name: array[:, :1].copy() for name, array in runs[0].items()}
        runs = [with_past(feeds, pasts, length) for feeds, length in zip(runs, PAST_LENGTHS, strict=True)]
    for feeds in runs:
        positions = np.maximum(feeds["attention_mask"].cumsum(axis=1) - 1, 0)
        feeds["position_ids"] = positions[:, -feeds["input_ids"].shape[1] :].copy()
        if not is_from_hub:
            feeds["input_ids"] %= SMALL_VOCABULARY
    types = {value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type) for value in inputs}
    return [{name: feeds[name].astype(dtype) for name, dtype in types.items()} for feeds in runs]


def takes_tokens(model: Path) -> bool:
    names = {value.name for value in declared_inputs(model)}
    return "input_ids" in names and all(name in (*FIELDS, "position_ids") or name.startswith("past") for name in names)
