"""The test data's text, and text as a transformer's inputs."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

from real_inputs import Feeds

Text = str | tuple[str, str]

LONGEST = 512
CALIBRATION_ARTICLES = 2
FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
# It has no tokenizer.json of its own.
VOCABULARIES = {"distilbert/distilbert-base-uncased-finetuned-sst-2-english": "distilbert/distilbert-base-uncased"}


@cache
def tokenizer_of(repository: str) -> CompiledTokenizer:
    return Tokenizer.from_file(hf_hub_download(VOCABULARIES.get(repository, repository), "tokenizer.json")).compile()


@dataclass(frozen=True)
class Encoder:
    repository: str
    inputs: Sequence[str]
    prefix: str = ""

    def __call__(self, texts: Sequence[Text], longest: int = LONGEST) -> Feeds:
        """A batch, padded to its longest text."""
        tokenizer = tokenizer_of(self.repository)
        encodings = tokenizer.encode_batch(
            [self.prefix + text if isinstance(text, str) else text for text in texts],
            padding=Padding(pad_id=tokenizer.token_to_id("<pad>") or 0),
            truncation=Truncation(max_length=longest),
        )
        return {name: np.array([getattr(each, FIELDS[name]) for each in encodings], np.int64) for name in self.inputs}

    def by_length(self, texts: Sequence[Text]) -> list[int]:
        """The texts' indices, shortest first."""
        return [int(index) for index in np.argsort(self(texts)["attention_mask"].sum(axis=1), kind="stable")]


def sst2(data: Path, part: str) -> list[tuple[str, int]]:
    rows = (row.split("\t") for row in (data / f"text/sst2_{part}.tsv").read_text().splitlines()[1:])
    return [(sentence.strip(), int(label)) for sentence, label in rows]


def stsb(data: Path) -> list[tuple[str, str, float]]:
    with (data / "text/stsb_dev.csv").open(newline="") as file:
        return [(first, second, float(score)) for first, second, score in csv.reader(file)]


class Question(NamedTuple):
    question: str
    context: str
    answer: str


def squad(data: Path, calibrating: bool) -> list[Question]:
    """The last articles calibrate, and the others evaluate."""
    articles = json.loads((data / "text/squad_dev_subset.json").read_text())["data"]
    return [
        Question(entry["question"], paragraph["context"], entry["answers"][0]["text"])
        for article in (articles[-CALIBRATION_ARTICLES:] if calibrating else articles[:-CALIBRATION_ARTICLES])
        for paragraph in article["paragraphs"]
        for entry in paragraph["qas"]
    ]
