"""Quantizes a sentence encoder from the model hub, and finds the sentences that are closest to a query.

Needs `pip install huggingface-hub "tokenizers>=1"`. docs/transformers.md explains the steps.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

import qfuse

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = Path(__file__).with_name("sentences.txt")
BATCH = 32


def load_tokenizer() -> CompiledTokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = Padding(), Truncation(max_length=256)
    return tokenizer.compile()


def batches(tokenizer: CompiledTokenizer, sentences: Sequence[str]) -> list[dict[str, NDArray[np.int64]]]:
    """Each is padded to its longest sentence."""
    groups = (tokenizer.encode_batch(sentences[start : start + BATCH]) for start in range(0, len(sentences), BATCH))
    return [
        {
            "input_ids": np.array([each.ids for each in group]),
            "attention_mask": np.array([each.attention_mask for each in group]),
            "token_type_ids": np.array([each.type_ids for each in group]),
        }
        for group in groups
    ]


def embed(model: qfuse.Model, tokenizer: CompiledTokenizer, sentences: Sequence[str]) -> NDArray[np.float32]:
    """The mean of each sentence's tokens, with a length of one. `skip_padding` has left zeros at the padding."""
    sums = np.concatenate(
        [model.run(batch)["last_hidden_state"].sum(axis=1) for batch in batches(tokenizer, sentences)]
    )
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="I forgot my login details")
    parser.add_argument(
        "--sentences", type=Path, default=SENTENCES, help="one on each line, to calibrate on and search"
    )
    parser.add_argument("--output", type=Path, default=Path("minilm.int8.onnx"), help="the INT8 model to write")
    options = parser.parse_args()
    sentences = options.sentences.read_text().splitlines()
    tokenizer, source = load_tokenizer(), hf_hub_download(MODEL, "onnx/model.onnx")

    quantized = qfuse.quantize(source, batches(tokenizer, sentences[:128]))
    print(quantized.report)
    quantized.save(options.output)

    int8, original = (qfuse.load(path, skip_padding=True) for path in (options.output, source))
    embeddings = embed(int8, tokenizer, sentences)
    cosines = np.sum(embeddings * embed(original, tokenizer, sentences), axis=1)
    print(f"\nCosine to the float model's embeddings: {cosines.mean():.4f} on average, {cosines.min():.4f} at least")

    print(f"\nClosest to {options.query!r}:")
    similarities = embeddings @ embed(int8, tokenizer, [options.query])[0]
    for index in np.argsort(-similarities)[:3]:
        print(f"  {similarities[index]:.2f}  {sentences[index]}")


if __name__ == "__main__":
    main()
