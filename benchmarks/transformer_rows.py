"""What the transformers are timed on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import texts
from accuracy_store import Store
from real_inputs import Feeds
from transformer_models import BERT, DINOV2, MINILM, SENTIMENT, VIT, Transformer

BATCH = 32


@dataclass(frozen=True)
class Row:
    model: Transformer
    case: str
    batches: Callable[[Transformer, Store], list[Feeds]]
    in_float: bool = False

    @property
    def title(self) -> str:
        return ", ".join(filter(None, (self.model.title, self.case, "float" * self.in_float)))


def passage(length: int, model: Transformer, store: Store) -> list[Feeds]:
    """One text that fills the length."""
    contexts = dict.fromkeys(each.context for each in texts.squad(store.data, calibrating=False))
    return [model.encode([" ".join(contexts)], length)]


def photo(model: Transformer, store: Store) -> list[Feeds]:
    return [feeds for feeds, _ in model.photos(store, False, 1)]


def stsb(data: Path) -> list[str]:
    firsts, seconds, _ = zip(*texts.stsb(data), strict=True)
    return [*firsts, *seconds]


def sst2(data: Path) -> list[str]:
    return [sentence for sentence, _ in texts.sst2(data, "dev")]


def file_batches(
    read: Callable[[Path], list[str]], count: int, by_length: bool, model: Transformer, store: Store
) -> list[Feeds]:
    """`count` of a file's batches, evenly spread, since all would take minutes."""
    sentences = read(store.data)
    if by_length:
        sentences = [sentences[index] for index in model.encode.by_length(sentences)]
    starts = (BATCH * int((place + 0.5) * (len(sentences) // BATCH) / count) for place in range(count))
    return [model.encode(sentences[start : start + BATCH]) for start in starts]


ROWS = {
    "bert_128": Row(BERT, "128 tokens", partial(passage, 128)),
    "bert_512": Row(BERT, "512 tokens", partial(passage, 512)),
    "vit": Row(VIT, "", photo),
    "dinov2": Row(DINOV2, "", photo),
    "minilm_32": Row(MINILM, "32 tokens", partial(passage, 32)),
    "minilm_8": Row(MINILM, "8 tokens", partial(passage, 8)),
    "stsb": Row(MINILM, "STS-B in file order", partial(file_batches, stsb, 12, False)),
    "sst2": Row(SENTIMENT, "SST-2 in file order", partial(file_batches, sst2, 4, False)),
    "stsb_sorted": Row(MINILM, "STS-B by length", partial(file_batches, stsb, 12, True)),
    "sst2_sorted": Row(SENTIMENT, "SST-2 by length", partial(file_batches, sst2, 4, True)),
    "bert_128_float": Row(BERT, "128 tokens", partial(passage, 128), in_float=True),
    "minilm_32_float": Row(MINILM, "32 tokens", partial(passage, 32), in_float=True),
}
