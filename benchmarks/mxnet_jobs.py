"""What MXNet prepares for the benchmark. These run in its environment, and import it late."""

from pathlib import Path

from engines import Floats, prefix_of

# A trained detector finds background nearly everywhere. Without this, sorting boxes would dominate its time.
BACKGROUND_BIAS = 8


def export(name: str, image_size: int, output: Path) -> None:
    """Writes one of GluonCV's networks. A detector's scores come first, since only they can be compared by value."""
    import gluoncv
    import mxnet as mx

    from mxnet_seeding import save_parameters, seeded_parameters

    is_detector = name.startswith("ssd")
    network = gluoncv.model_zoo.get_model(name, pretrained=False, **({"pretrained_base": False} if is_detector else {}))
    symbol = network(mx.sym.var("data"))
    if is_detector:
        classes, scores, boxes = symbol
        symbol = mx.sym.Group([scores, classes, boxes])
    parameters = seeded_parameters(symbol, {"data": (1, 3, image_size, image_size)})
    if is_detector:
        for anchors in network.anchor_generators.collect_params().values():
            parameters[anchors.name] = anchors.value.asnumpy()
        for predictor in network.class_predictors:
            parameters[predictor.predictor.bias.name][:: network.num_classes + 1] += BACKGROUND_BIAS
    symbol.save(str(output))
    save_parameters(f"{prefix_of(output)}-0000.params", symbol, parameters)


def quantize(model: Path, photos: Floats, output: Path) -> None:
    """Fuses with MKLDNN_QUANTIZE before and after calibrating, as MXNet's own examples do."""
    import mxnet as mx
    from mxnet.contrib.quantization import quantize_model_mkldnn

    quantized = quantize_model_mkldnn(
        *mx.model.load_checkpoint(prefix_of(model), 0),
        label_names=(),
        calib_mode="naive",
        calib_data=mx.io.NDArrayIter(photos, batch_size=1),
        num_calib_examples=len(photos),
        quantized_dtype="auto",
        logger=None,
    )
    mx.model.save_checkpoint(prefix_of(output), 0, *quantized)
