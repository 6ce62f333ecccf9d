"""The trained transformers of the speed and accuracy benchmarks, and what every quantizer calibrates them on."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import texts
from accuracy_cases import IMAGENET
from accuracy_images import Pixels, imagenet
from accuracy_store import Store
from networks import Network
from real_inputs import Feeds
from texts import Encoder, Text

UNTYPED = ("input_ids", "attention_mask")
TYPED = (*UNTYPED, "token_type_ids")
SENTENCES, PHOTOS = 96, 48


@dataclass(frozen=True)
class Transformer:
    name: str
    """In export_transformers.py."""
    title: str
    heads: int
    width: int
    prepare: Encoder | Pixels
    calibration_texts: Callable[[Path], list[Text]] | None = None
    has_sdpa: bool = True

    def default_export(self, store: Store) -> Path:
        return Network(self.title, self.name).float_file(store.exports)

    def eager_export(self, store: Store) -> Path:
        return Network(self.title, self.name + "_eager" * self.has_sdpa).float_file(store.exports)

    @property
    def encode(self) -> Encoder:
        assert isinstance(self.prepare, Encoder)
        return self.prepare

    def photos(self, store: Store, calibrating: bool, count: int | None) -> list[tuple[Feeds, int | None]]:
        assert isinstance(self.prepare, Pixels)
        samples = islice(imagenet(self.prepare)(store, calibrating), count)
        return [({"pixel_values": sample.inputs[0]}, sample.label) for sample in samples]

    def calibration(self, store: Store) -> list[Feeds]:
        """One at a time, so that no padding gets into the peers' ranges."""
        if self.calibration_texts is None:
            return [feeds for feeds, _ in self.photos(store, True, PHOTOS)]
        return [self.encode([text]) for text in self.calibration_texts(store.data)]


def reviews(data: Path) -> list[Text]:
    return [sentence for sentence, _ in texts.sst2(data, "calib")[:SENTENCES]]


def questions(data: Path) -> list[Text]:
    return [(each.question, each.context) for each in texts.squad(data, calibrating=True)]


def reviews_and_passages(data: Path) -> list[Text]:
    return [*reviews(data)[: SENTENCES // 2], *dict.fromkeys(each.context for each in texts.squad(data, True))]


MINILM = Transformer("minilm", "MiniLM-L6", 12, 384, Encoder("sentence-transformers/all-MiniLM-L6-v2", TYPED), reviews)
MPNET = Transformer(
    "mpnet", "MPNet-base", 12, 768, Encoder("sentence-transformers/all-mpnet-base-v2", UNTYPED), reviews, has_sdpa=False
)
E5 = Transformer("e5_small", "E5-small", 12, 384, Encoder("intfloat/e5-small-v2", TYPED, prefix="query: "), reviews)
SENTIMENT = Transformer(
    "distilbert_sst2",
    "DistilBERT",
    12,
    768,
    Encoder("distilbert/distilbert-base-uncased-finetuned-sst-2-english", UNTYPED),
    reviews,
)
ANSWERS = Transformer(
    "distilbert_squad",
    "DistilBERT",
    12,
    768,
    Encoder("distilbert/distilbert-base-cased-distilled-squad", UNTYPED),
    questions,
)
BERT = Transformer(
    "bert_base", "BERT-base", 12, 768, Encoder("google-bert/bert-base-uncased", TYPED), reviews_and_passages
)
VIT = Transformer("vit_base", "ViT-B/16", 12, 768, Pixels(224, 224, mean=127.5, std=127.5))
DINOV2 = Transformer("dinov2_small", "DINOv2-small", 6, 384, IMAGENET)
