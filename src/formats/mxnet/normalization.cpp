#include "formats/mxnet/idioms.hpp"

namespace qfuse::mxnet {
namespace {

/// A parameter with one number for each entry of an axis of the data.
Value* along(Builder& b, size_t input, int64_t axis) {
  Value* list = b.cast(flattened(b, b.input(input)), b.input()->type.dtype);
  b.expect(b.input()->type.shape[axis], list->type.shape[0], "the number of channels");
  return list;
}

Value* batch_norm(Builder& b) {
  b.ignore({"use_global_stats", "output_mean_var", "key", "ndev"});
  Value* x = b.input();
  const int64_t axis = axis_of(b, x, "axis", 1);
  const auto epsilon = b.get<float>("eps", 1e-3F);
  Value* gamma = along(b, 1, axis);
  if (b.flag("fix_gamma", true)) gamma = b.translate("ones_like", {gamma});
  Value* beta = along(b, 2, axis);
  Value* mean = along(b, 3, axis);
  Value* variance = along(b, 4, axis);
  if (axis == 1) return b.emit("BatchNormalization", {x, gamma, beta, mean, variance}, {{"epsilon", epsilon}});
  Value* scale = b.emit("Div", {gamma, b.emit("Sqrt", {with_number(b, "Add", variance, epsilon)})});
  Value* shift = b.emit("Sub", {beta, b.emit("Mul", {mean, scale})});
  const int64_t rank = x->type.rank() - axis;
  return b.emit("Add", {b.emit("Mul", {x, padded_to_rank(b, scale, rank)}), padded_to_rank(b, shift, rank)});
}

Value* layer_norm(Builder& b) {
  b.ignore({"output_mean_var"});
  const int64_t axis = axis_of(b, b.input(), "axis", -1);
  Value* y = b.emit("LayerNormalization", {moved_axis(b, b.input(), axis, -1), along(b, 1, axis), along(b, 2, axis)},
                    {{"epsilon", b.get<float>("eps", 1e-5F)}});
  return moved_axis(b, y, -1, axis);
}

void expect_image(const Value* x) {
  require(x->type.rank() >= 3, "it needs an input with at least 3 axes, not {}", x->type);
}

Value* instance_norm(Builder& b) {
  expect_image(b.input());
  return b.emit("InstanceNormalization", {b.input(), along(b, 1, 1), along(b, 2, 1)},
                {{"epsilon", b.get<float>("eps", 1e-3F)}});
}

Value* group_norm(Builder& b) {
  b.ignore({"output_mean_var"});
  Value* x = b.input();
  expect_image(x);
  const auto groups = b.get<int64_t>("num_groups", 1);
  const auto epsilon = b.get<float>("eps", 1e-5F);
  if (product(b.input(1)->type.shape) != groups)
    return b.emit("GroupNormalization", {x, along(b, 1, 1), along(b, 2, 1)},
                  {{"epsilon", epsilon}, {"num_groups", groups}});
  // MXNet 1 has parameters for each group, not for each channel.
  Value* grouped = b.emit("Reshape", {x, b.integers({0, groups, -1})});
  return b.reshape(b.emit("InstanceNormalization", {grouped, b.input(1), b.input(2)}, {{"epsilon", epsilon}}),
                   x->type.shape);
}

Value* l2_normalization(Builder& b) {
  Value* x = b.input();
  const std::string mode = b.choice("mode", {"instance", "channel", "spatial"});
  Shape axes;
  for (int64_t axis = mode == "spatial" ? 2 : 1; axis < (mode == "channel" ? 2 : x->type.rank()); ++axis)
    axes.push_back(axis);
  require(!axes.empty(), "its input {} has too few axes", x->type);
  Value* squares = with_number(b, "Add", b.emit("ReduceSumSquare", {x, b.integers(axes)}), b.get<double>("eps", 1e-10));
  return b.emit("Mul", {x, b.emit("Reciprocal", {b.emit("Sqrt", {squares})})});
}

Value* local_response(Builder& b) {
  b.expect_rank(b.input(), 4);
  return b.emit("LRN", {b.input()},
                {{"alpha", b.get<float>("alpha", 1e-4F)},
                 {"beta", b.get<float>("beta", 0.75F)},
                 {"bias", b.get<float>("knorm", 2)},
                 {"size", b.get<int64_t>("nsize")}});
}

}  // namespace

Translations normalization_translations() {
  return {
      {"BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm _npx_batch_norm _npx_sync_batch_norm",
       single(batch_norm)},
      {"_contrib_BatchNormWithReLU _npx_batch_norm_with_relu",
       single([](Builder& b) { return b.emit("Relu", {batch_norm(b)}); })},
      {"LayerNorm _npx_layer_norm", single(layer_norm)},
      {"InstanceNorm _npx_instance_norm", single(instance_norm)},
      {"GroupNorm _npx_group_norm", single(group_norm)},
      {"L2Normalization", single(l2_normalization)},
      {"LRN", single(local_response)},
  };
}

}  // namespace qfuse::mxnet
