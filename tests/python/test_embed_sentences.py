"""The example that embeds sentences, and the INT8 MiniLM that it writes."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

import embed_sentences as example
import qfuse
import texts
from onnx_builder import run_onnxruntime
from plans import moving

LAYERS = 6


@pytest.fixture(scope="module")
def source(unavailable):
    try:
        return hf_hub_download(example.MODEL, "onnx/model.onnx")
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        unavailable(f"needs {example.MODEL} from the model hub: {error}")


@pytest.fixture(scope="module")
def example_run(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embed")
    run = subprocess.run([sys.executable, example.__file__], cwd=folder, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    return run.stdout, folder / "minilm.int8.onnx"


@pytest.fixture(scope="module")
def int8(example_run):
    return qfuse.load(example_run[1], skip_padding=True)


@pytest.fixture(scope="module")
def tokenizer(source):
    return example.load_tokenizer()


@pytest.fixture(scope="module")
def sentences():
    return example.SENTENCES.read_text().splitlines()[: example.BATCH]


def test_it_finds_the_closest_sentence(example_run):
    closest = example_run[0].split("Closest to")[1].splitlines()[1]
    assert closest.endswith("How do I reset my password?")


def test_a_layer_is_a_handful_of_int8_steps(int8, tokenizer, sentences):
    steps = moving(int8.plan(example.batches(tokenizer, sentences)[0]))
    counts = Counter(step.op for step in steps)

    assert (counts["attention"], counts["matmul"], counts["softmax"]) == (LAYERS, 4 * LAYERS, 0)
    first, *_, last = (index for index, step in enumerate(steps) if step.op == "attention")
    assert last - first == 9 * (LAYERS - 1)
    assert sum(step.macs for step in steps if step.dtype == "int8") >= 0.9 * sum(step.macs for step in steps)


def test_an_embedding_depends_on_neither_batch_mates_nor_padding(int8, tokenizer, sentences):
    (batch,) = example.batches(tokenizer, sentences)
    together = int8.run(batch)["last_hidden_state"]

    for row, sentence in zip(together, sentences, strict=True):
        (alone,) = int8.run(example.batches(tokenizer, [sentence])[0])["last_hidden_state"]
        np.testing.assert_array_equal(row[: len(alone)], alone)
        assert not row[len(alone) :].any()


def test_the_embeddings_of_other_text_are_close_to_onnx_runtime_s_in_float(int8, source, tokenizer, shared_data):
    sentences = [first for first, _, _ in texts.stsb(shared_data)[::12]]
    sums = [
        (run_onnxruntime(source, batch)["last_hidden_state"] * batch["attention_mask"][..., None]).sum(axis=1)
        for batch in example.batches(tokenizer, sentences)
    ]
    expected = np.concatenate(sums)

    cosines = np.sum(example.embed(int8, tokenizer, sentences) * expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert cosines.mean() >= 0.998
    assert cosines.min() >= 0.99
