"""The tasks that transformers are scored on: their batches, and the score of a model's outputs for those."""

import re
import string
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.stats import spearmanr

import texts
from accuracy_images import shuffled
from accuracy_store import Store
from real_inputs import Array, Feeds
from transformer_models import Transformer

Outputs = Sequence[Sequence[Array]]
"""For each batch, the model's outputs."""

BATCH = 16
LONGEST_ANSWER = 30


class Task(ABC):
    """With a `count`, it has only that many of its samples."""

    measure: str
    agreement_measure: str
    allowed_loss: float
    least_agreement = 0.0
    count: int
    batches: list[Feeds]
    order: list[int]
    """The sample that each row of the batches holds."""

    def sort_into_batches(self, model: Transformer, samples: Sequence[texts.Text]) -> None:
        """By length, which leaves little padding."""
        self.order = model.encode.by_length(samples)
        rows = [samples[index] for index in self.order]
        self.batches = [model.encode(rows[start : start + BATCH]) for start in range(0, len(rows), BATCH)]

    def answers(self, outputs: Outputs) -> Array:
        """One for each sample."""
        return np.concatenate([first for first, *_ in outputs])[np.argsort(self.order)]

    @abstractmethod
    def score(self, answers: Array) -> float:
        """In points."""

    def agreement(self, answers: Array, expected: Array) -> float:
        return float(np.mean(answers == expected))


class Classes(Task):
    agreement_measure, allowed_loss = "same class", 0.5
    labels: Sequence[int | None]

    def answers(self, outputs: Outputs) -> Array:
        return np.asarray(super().answers(outputs).argmax(axis=1))

    def score(self, answers: Array) -> float:
        return float(100 * np.mean(answers == self.labels))


class Sentiment(Classes):
    measure = "SST-2 accuracy"

    def __init__(self, model: Transformer, store: Store, count: int | None) -> None:
        sentences, self.labels = zip(*shuffled(texts.sst2(store.data, "dev"))[:count], strict=True)
        self.count = len(sentences)
        self.sort_into_batches(model, sentences)


class Photos(Classes):
    measure = "ImageNet top-1"

    def __init__(self, model: Transformer, store: Store, count: int | None) -> None:
        photos = model.photos(store, False, count)
        self.batches, self.labels = [feeds for feeds, _ in photos], [label for _, label in photos]
        self.count, self.order = len(photos), list(range(len(photos)))


class Similarity(Task):
    measure, agreement_measure, allowed_loss, least_agreement = "STS-B Spearman", "mean cosine", 0.2, 0.998

    def __init__(self, model: Transformer, store: Store, count: int | None) -> None:
        firsts, seconds, self.labels = zip(*shuffled(texts.stsb(store.data))[:count], strict=True)
        self.count = len(firsts)
        self.sort_into_batches(model, firsts + seconds)

    def score(self, answers: Array) -> float:
        cosines = np.vecdot(answers[: self.count], answers[self.count :])
        return float(100 * spearmanr(cosines, self.labels).statistic)

    def agreement(self, answers: Array, expected: Array) -> float:
        return float(np.vecdot(answers, expected).mean())


def words(answer: str) -> Counter[str]:
    """SQuAD compares answers without case, punctuation and articles."""
    plain = answer.lower().translate(str.maketrans("", "", string.punctuation))
    return Counter(re.sub(r"\b(a|an|the)\b", " ", plain).split())


def f1(answer: str, expected: str) -> float:
    given, wanted = words(answer), words(expected)
    return 2 * (given & wanted).total() / max(given.total() + wanted.total(), 1)


class Spans(Task):
    measure, agreement_measure, allowed_loss = "SQuAD F1", "same answer", 0.5

    def __init__(self, model: Transformer, store: Store, count: int | None) -> None:
        questions = shuffled(texts.squad(store.data, calibrating=False))[:count]
        self.count, self.tokenizer = len(questions), texts.tokenizer_of(model.encode.repository)
        self.sort_into_batches(model, [(each.question, each.context) for each in questions])
        # Through the tokenizer, like the answers, which come back with spaces around their punctuation.
        self.labels = [self.tokenizer.decode(self.tokenizer.encode(each.answer, padding=None)) for each in questions]

    def best_span(self, ids: Array, starts: Array, ends: Array) -> str:
        before, after = np.flatnonzero(ids == self.tokenizer.token_to_id("[SEP]"))
        context = slice(before + 1, after)
        sums = starts[context, None] + ends[context]
        is_allowed = np.triu(np.tri(len(sums), k=LONGEST_ANSWER - 1, dtype=bool))
        first, last = divmod(int(np.where(is_allowed, sums, -np.inf).argmax()), len(sums))
        return self.tokenizer.decode(ids[context][first : last + 1].tolist())

    def answers(self, outputs: Outputs) -> Array:
        spans = [
            self.best_span(*row)
            for feeds, logits in zip(self.batches, outputs, strict=True)
            for row in zip(feeds["input_ids"], *logits, strict=True)
        ]
        return np.array(spans)[np.argsort(self.order)]

    def score(self, answers: Array) -> float:
        return float(100 * np.mean(list(map(f1, answers, self.labels))))
