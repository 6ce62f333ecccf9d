#include "formats/mxnet/windows.hpp"

namespace qfuse::mxnet {
namespace {

Value* bias_of(Builder& b, bool none_by_default) {
  return b.flag("no_bias", none_by_default) ? nullptr : flattened(b, b.input(2));
}

/// What a convolution and its transpose share, with the channels first.
struct Convolving {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads;
  int64_t groups;
  bool channels_last;
  Value* x = nullptr;
  Value* weights = nullptr;

  explicit Convolving(Builder& b)
      : kernel(per_axis(b, "kernel", b.get<Shape>("kernel").size(), 1)),
        strides(per_axis(b, "stride", kernel.size(), 1)),
        dilations(per_axis(b, "dilate", kernel.size(), 1)),
        pads(per_axis(b, "pad", kernel.size(), 0)),
        groups(b.get<int64_t>("num_group", 1)),
        channels_last(has_channels_last(b)) {
    require(groups > 0, "the attribute num_group cannot be {}", groups);
    const auto channels_first = [&](Value* value) {
      b.expect_rank(value, std::ssize(kernel) + 2);
      return channels_last ? moved_axis(b, value, -1, 1) : value;
    };
    x = channels_first(b.input(0));
    weights = channels_first(b.input(1));
    for (size_t axis = 0; axis < kernel.size(); ++axis)
      b.expect(weights->type.shape[2 + axis], kernel[axis], "the size of the weights' kernel");
  }

  Value* emit(Builder& b, std::string_view op, Value* bias, OnnxAttributes attributes = {}) const {
    attributes.insert(attributes.end(), {{"kernel_shape", kernel},
                                         {"strides", strides},
                                         {"dilations", dilations},
                                         {"pads", followed_by(pads, pads)},
                                         {"group", groups}});
    Value* y = b.emit(op, {x, weights, bias}, attributes);
    return channels_last ? moved_axis(b, y, 1, -1) : y;
  }
};

Value* convolution(Builder& b) {
  const Convolving conv(b);
  const Dims& weights = conv.weights->type.shape;
  b.expect(weights[0], b.get<int64_t>("num_filter"), "the weights' number of filters");
  b.expect(conv.x->type.shape[1], weights[1] * conv.groups, "the number of channels");
  return conv.emit(b, "Conv", bias_of(b, false));
}

Value* deconvolution(Builder& b) {
  Convolving conv(b);
  const Dims& weights = conv.weights->type.shape;
  b.expect(weights[1] * conv.groups, b.get<int64_t>("num_filter"), "the weights' number of filters");
  b.expect(conv.x->type.shape[1], weights[0], "the number of channels");
  Shape extra = per_axis(b, "adj", conv.kernel.size(), 0);
  const Shape target = per_axis(b, "target_shape", conv.kernel.size(), 0);
  for (size_t axis = 0; std::ranges::max(target) > 0 && axis < target.size(); ++axis) {
    const Dim whole =
        (conv.x->type.shape[2 + axis] - 1) * conv.strides[axis] + (conv.dilations[axis] * (conv.kernel[axis] - 1) + 1);
    const int64_t surplus = whole.value() - target[axis];
    require(surplus >= 0, "target_shape asks for {}, where the input gives at most {}", target[axis], whole);
    conv.pads[axis] = (surplus + 1) / 2;
    extra[axis] = surplus % 2;
  }
  return conv.emit(b, "ConvTranspose", bias_of(b, true), {{"output_padding", extra}});
}

Value* fully_connected(Builder& b) {
  Value* x = b.input(0);
  Value* weights = b.input(1);
  Value* bias = bias_of(b, false);
  b.expect_rank(weights, 2);
  b.expect(weights->type.shape[0], b.get<int64_t>("num_hidden"), "the weights' number of rows");
  require(x->type.rank() > 0, "its input has no axes");
  if (b.flag("flatten", true) && x->type.rank() != 2) x = b.emit("Flatten", {x});
  b.expect(x->type.shape.back(), weights->type.shape[1], "the number of features");
  if (x->type.rank() == 2) return b.emit("Gemm", {x, weights, bias}, {{"transB", 1}});
  Value* y = b.emit("MatMul", {x, b.transpose(weights, {1, 0})});
  return bias ? b.emit("Add", {y, bias}) : y;
}

Value* embedding(Builder& b) {
  b.ignore({"dtype"});
  Value* table = b.input(1);
  b.expect_rank(table, 2);
  b.expect(table->type.shape[0], b.get<int64_t>("input_dim"), "the table's number of rows");
  b.expect(table->type.shape[1], b.get<int64_t>("output_dim"), "the table's width");
  return b.translate("take", {table, b.input(0)});
}

}  // namespace

Translations layer_translations() {
  return {
      {"Convolution Convolution_v1 ChannelwiseConvolution _npx_convolution", single(convolution)},
      {"Deconvolution _npx_deconvolution", single(deconvolution)},
      {"FullyConnected _npx_fully_connected", single(fully_connected)},
      {"Embedding _contrib_SparseEmbedding _npx_embedding", single(embedding)},
  };
}

}  // namespace qfuse::mxnet
