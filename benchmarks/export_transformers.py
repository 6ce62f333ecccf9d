"""Hugging Face's transformers, with the inputs and outputs that Optimum and sentence-transformers give their exports.

The tiny ones have two narrow layers and seeded random weights: they show how each exporter spells an architecture.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import transformers

from exporting import BATCH, RANDOM, Axes, Call, Inputs, Network, noise

TOKENS = {0: "batch", 1: "length"}
UNTYPED = ("input_ids", "attention_mask")
TYPED = (*UNTYPED, "token_type_ids")
HIDDEN = {"last_hidden_state": TOKENS}
LOGITS = {"logits": BATCH}

Task = Callable[[Any], Network]


def tokens(names: tuple[str, ...]) -> Inputs:
    """A padded batch: with a full mask, a trace could leave the masking out."""
    mask = (torch.arange(11) < torch.tensor([[11], [7], [9]])).long()
    examples = {"input_ids": torch.randint(5, 100, mask.shape), "attention_mask": mask}
    return {name: (examples.get(name, torch.zeros_like(mask)), TOKENS) for name in names}


def fields(model: Any, inputs: Inputs, outputs: dict[str, Axes]) -> Network:
    def forward(model: Any, *values: Any) -> tuple[Any, ...]:
        result = model(**dict(zip(inputs, values, strict=True)))
        return tuple(result[name] for name in outputs)

    return Network(Call(model, forward), model.name_or_path or RANDOM, inputs, outputs)


def text(names: tuple[str, ...], outputs: dict[str, Axes] = HIDDEN) -> Task:
    return lambda model: fields(model, tokens(names), outputs)


def image(outputs: dict[str, Axes]) -> Task:
    def task(model: Any) -> Network:
        side = min(model.config.image_size, 224)
        return fields(model, noise((2, 3, side, side), BATCH, "pixel_values"), outputs)

    return task


def speech(model: Any) -> Network:
    shape = (2, model.config.num_mel_bins, 2 * model.config.max_source_positions)
    return fields(model.get_encoder(), noise(shape, BATCH, "input_features"), {"last_hidden_state": BATCH})


def embedding(names: tuple[str, ...]) -> Task:
    """The mean of the real tokens, with a length of one."""

    def task(model: Any) -> Network:
        encoder = text(names)(model)

        def forward(module: Any, ids: Any, mask: Any, *types: Any) -> Any:
            (hidden,) = module(ids, mask, *types)
            shares = mask.unsqueeze(-1).expand(hidden.size()).to(hidden.dtype)
            return torch.nn.functional.normalize((hidden * shares).sum(1) / shares.sum(1).clamp(min=1e-9), dim=1)

        return replace(encoder, module=Call(encoder.module, forward), outputs={"sentence_embedding": BATCH})

    return task


def decoder(model: Any) -> Network:
    model.config.use_cache = False
    return text(UNTYPED, {"logits": TOKENS})(model)


def decoder_with_past(model: Any) -> Network:
    config, earlier = model.config, 5
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    inputs = tokens((*UNTYPED, "position_ids"))
    batch, length = inputs["input_ids"][0].shape
    mask = torch.ones(batch, earlier + length, dtype=torch.long)
    mask[1, :2] = 0
    inputs["attention_mask"] = (mask, {0: "batch", 1: "total"})
    for part in parts:
        shape = (batch, config.n_head, earlier, config.n_embd // config.n_head)
        inputs |= noise(shape, {0: "batch", 2: "past"}, f"past_key_values.{part}")

    def forward(model: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache(config=config)
        for layer in range(config.n_layer):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
            cache.layers[layer].keys, cache.layers[layer].values = past[2 * layer : 2 * layer + 2]
        result = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True)
        return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    outputs = {"logits": TOKENS} | {f"present.{part}": {0: "batch", 2: "total"} for part in parts}
    return Network(Call(model, forward), model.name_or_path or RANDOM, inputs, outputs)


def trained(repository: str, kind: str, task: Task, attention: str | None = None) -> Network:
    return task(getattr(transformers, kind).from_pretrained(repository, attn_implementation=attention))


def tiny(
    kind: str, task: Task, sizes: dict[str, int], attention: str | None = None, opset: int | None = None
) -> Network:
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**sizes, attn_implementation=attention))
    # As initialised, attention is flat, biases are zero and norms do nothing, which would hide a wrong result.
    for parameter in model.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, 0, 0.12)
        else:
            torch.nn.init.normal_(parameter, parameter.mean().item(), 0.1)
    return replace(task(model), opset=opset)


LAYERS = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
BERT = LAYERS | {"intermediate_size": 128, "vocab_size": 1000}
DISTILBERT = LAYERS | {"hidden_dim": 128, "vocab_size": 1000}
GPT2 = LAYERS | {"vocab_size": 1000, "bos_token_id": 0, "eos_token_id": 0}
T5 = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4, "vocab_size": 1000}
VIT = LAYERS | {"image_size": 64, "patch_size": 16}
WHISPER = {"d_model": 64, "max_source_positions": 50, "encoder_layers": 2, "decoder_layers": 1} | {
    f"{half}_{size}": value
    for half in ("encoder", "decoder")
    for size, value in (("attention_heads", 4), ("ffn_dim", 128))
}
SPANS = {"start_logits": TOKENS, "end_logits": TOKENS}
FEATURES = {"last_hidden_state": BATCH}

tiny_bert = partial(tiny, "BertModel", text(TYPED), BERT)

TRANSFORMERS: dict[str, Callable[..., Network]] = {
    "tiny_bert": tiny_bert,
    "tiny_bert_opset11": partial(tiny_bert, "eager", 11),
    "tiny_bert_opset14": partial(tiny_bert, "sdpa", 14),
    "tiny_bert_opset23": partial(tiny_bert, "sdpa", 23),
    "tiny_bert_embedding": partial(tiny, "BertModel", embedding(TYPED), BERT),
    "tiny_bert_classifier": partial(tiny, "BertForSequenceClassification", text(TYPED, LOGITS), BERT),
    "tiny_distilbert": partial(tiny, "DistilBertForSequenceClassification", text(UNTYPED, LOGITS), DISTILBERT),
    "tiny_roberta": partial(tiny, "RobertaModel", text(UNTYPED), BERT),
    "tiny_mpnet": partial(tiny, "MPNetModel", embedding(UNTYPED), BERT),
    "tiny_t5_encoder": partial(tiny, "T5EncoderModel", text(UNTYPED), T5),
    "tiny_gpt2": partial(tiny, "GPT2LMHeadModel", decoder, GPT2),
    "tiny_gpt2_past": partial(tiny, "GPT2LMHeadModel", decoder_with_past, GPT2),
    "tiny_vit": partial(tiny, "ViTForImageClassification", image(LOGITS), VIT | {"intermediate_size": 128}),
    "tiny_dinov2": partial(tiny, "Dinov2Model", image(FEATURES), VIT),
    "tiny_whisper_encoder": partial(tiny, "WhisperModel", speech, WHISPER),
    "minilm": partial(trained, "sentence-transformers/all-MiniLM-L6-v2", "AutoModel", embedding(TYPED)),
    "distilbert_sst2": partial(
        trained,
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
        text(UNTYPED, LOGITS),
    ),
    "distilbert_squad": partial(
        trained,
        "distilbert/distilbert-base-cased-distilled-squad",
        "AutoModelForQuestionAnswering",
        text(UNTYPED, SPANS),
    ),
    "mpnet": partial(trained, "sentence-transformers/all-mpnet-base-v2", "AutoModel", embedding(UNTYPED)),
    "e5_small": partial(trained, "intfloat/e5-small-v2", "AutoModel", embedding(TYPED)),
    "bert_base": partial(trained, "google-bert/bert-base-uncased", "AutoModel", text(TYPED)),
    "vit_base": partial(trained, "google/vit-base-patch16-224", "AutoModelForImageClassification", image(LOGITS)),
    "dinov2_small": partial(trained, "facebook/dinov2-small", "AutoModel", image(FEATURES)),
    "roberta": partial(trained, "FacebookAI/roberta-base", "AutoModel", text(UNTYPED)),
    "xlm_roberta": partial(trained, "FacebookAI/xlm-roberta-base", "AutoModel", text(UNTYPED)),
    "ms_marco": partial(
        trained, "cross-encoder/ms-marco-MiniLM-L6-v2", "AutoModelForSequenceClassification", text(TYPED, LOGITS)
    ),
    "t5_encoder": partial(trained, "google-t5/t5-small", "T5EncoderModel", text(UNTYPED)),
    "gpt2": partial(trained, "openai-community/gpt2", "AutoModelForCausalLM", decoder),
    "gpt2_past": partial(trained, "openai-community/gpt2", "AutoModelForCausalLM", decoder_with_past),
}
# The benchmarks give these to the peers: ONNX Runtime's optimizer finds no attention in SDPA's spelling.
FOR_PEERS = ("minilm", "distilbert_sst2", "distilbert_squad", "e5_small", "bert_base", "vit_base", "dinov2_small")
TRANSFORMERS |= {
    f"{name}_eager": partial(TRANSFORMERS[name], attention="eager")
    for name in ("tiny_bert", "tiny_vit", "tiny_dinov2", *FOR_PEERS)
}

SOLE_EXPORTERS = {"tiny_bert_opset11": "torchscript", "tiny_bert_opset14": "torchscript", "tiny_bert_opset23": "dynamo"}
"""The other exporter cannot write the opset."""
