#include <numeric>

#include <numbers>

#include "formats/onnx/expansion.hpp"

namespace qfuse::onnx {
namespace {

Terms celu(Expansion& g) {
  const float alpha = g.real("alpha", 1);
  return {g("Elu", {g.input(0) / alpha}) * alpha};
}

Terms swish(Expansion& g) { return {g.input(0) * g("Sigmoid", {g.input(0) * g.real("alpha", 1)})}; }

Terms gated_swish(Expansion& g) { return {swish(g)[0] * g.input(1)}; }

Terms gated_gelu(Expansion& g) { return {g("Gelu", {g.input(0)}, g.remaining_attributes()) * g.input(1)}; }

Terms thresholded_relu(Expansion& g) {
  const Term x = g.input(0);
  return {g("Where", {g("Greater", {x, x.like(g.real("alpha", 1))}), x, x.like(0)})};
}

Terms shrink(Expansion& g) {
  const DType dtype = g.input(0).type().dtype;
  const Term x = g.input(0).cast(is_float(dtype) ? dtype : DType::f64);
  const float bias = g.real("bias", 0);
  const float threshold = g.real("lambd", 0.5F);
  const Term above = g("Where", {g("Greater", {x, x.like(threshold)}), x - bias, x.like(0)});
  return {g("Where", {g("Less", {x, x.like(-threshold)}), x + bias, above}).cast(dtype)};
}

Terms mean(Expansion& g) {
  Term sum = g.input(0);
  for (int64_t index = 1; index < g.input_count(); ++index) sum = sum + g.input(index);
  return {sum / static_cast<double>(g.input_count())};
}

Terms dropout(Expansion& g) {
  if (const Term training = g.optional_input(2))
    require(training.value->constant && training.value->constant.to_vector<int64_t>() == Shape{0},
            "training mode is not supported");
  g.remaining_attributes();
  const Term x = g.input(0);
  if (!g.wants_output(1)) return {x, {}};
  return {x, g("Expand", {g.opset() < 10 ? x.like(1) : g.constant(Tensor::scalar(true)), x.shape()})};
}

Terms reduce_log_sum(Expansion& g) {
  const Term sum = g("ReduceSum", {g.input(0), g.optional_input(1)}, g.remaining_attributes());
  return {g("Log", {is_float(sum.type().dtype) ? sum : sum.cast(DType::f64)}).cast(sum.type().dtype)};
}

/// Exponentials are taken relative to the largest element, so that none overflows.
Terms reduce_log_sum_exp(Expansion& g) {
  const DType dtype = g.input(0).type().dtype;
  const Term x = g.input(0).cast(is_float(dtype) ? dtype : DType::f64);
  const Attribute noop{"noop_with_empty_axes", g.integer("noop_with_empty_axes", 0)};
  const Attribute keepdims{"keepdims", g.integer("keepdims", 1)};
  const Term largest = g("ReduceMax", {x, g.optional_input(1)}, {noop});
  const Term shift = g("Where", {g("IsInf", {largest}), x.like(0), largest});
  const Term kept = g("Log", {g("ReduceSum", {g("Exp", {x - shift}), g.optional_input(1)}, {noop})}) + shift;
  return {g("ReduceSum", {kept, g.optional_input(1)}, {noop, keepdims}).cast(dtype)};
}

Shape axes_from(int64_t first, Term x) {
  constexpr int64_t most_axes = 64;
  if (first < 0 && !x.type().has_rank) {
    require(first >= -most_axes, "axis {} is out of range", first);
    Shape last(-first);
    std::iota(last.begin(), last.end(), first);
    return last;
  }
  const AxisOrder axes = row_major(x.rank());
  return {axes.begin() + normalize_axis(first, x.rank()), axes.end()};
}

Terms rms_normalization(Expansion& g) {
  const Term scale = g.input(1);
  const Term x = g.input(0).cast(scale.type().dtype);
  g.take<int64_t>("stash_type");
  return {x.over_root_mean_square(axes_from(g.integer("axis", -1), x), g.real("epsilon", 1e-5F)) * scale};
}

Terms mean_variance_normalization(Expansion& g) {
  const Shape axes = g.take<Shape>("axes").value_or(Shape{0, 2, 3});
  const Term centred = g.input(0) - g.input(0).reduce("ReduceMean", axes);
  return {centred / (g("Sqrt", {(centred * centred).reduce("ReduceMean", axes)}) + g.real("epsilon", 1e-9F))};
}

/// Training mode uses the batch's own statistics, which is how PyTorch exports weights that are standardized.
Terms batch_normalization(Expansion& g) {
  const float momentum = g.real("momentum", 0.9F);
  g.take<int64_t>("spatial");  // Where it matters, the parameters have shapes that the operator refuses.
  // Before it had the attribute, asking for the running statistics meant training.
  if (g.integer("training_mode", 0) == 0 && !g.wants_output(1) && !g.wants_output(2)) return {};
  const Term x = g.input(0);
  const auto parameter = [&](int64_t index) { return g.input(index, 1).cast(x.type().dtype); };
  Shape axes = axes_from(1, x);
  axes[0] = 0;
  const Term centre = x.reduce("ReduceMean", axes);
  const Term mean = centre.reshape({x.size(1)});
  const Term centred = x - centre;
  const Term variance = (centred * centred).reduce("ReduceMean", axes, 0);
  const auto running = [&](int64_t index, Term now) {
    return g.wants_output(index - 2) ? parameter(index) * momentum + now * (1 - momentum) : Term{};
  };
  return {g("BatchNormalization", {x, parameter(1), parameter(2), mean, variance}, g.remaining_attributes()),
          running(3, mean), running(4, variance)};
}

Term norm(Expansion& g, Term x, const Shape& axes) {
  const int64_t p = g.integer("p", 2);
  require(p > 0, "p cannot be {}", p);
  if (p <= 2) return x.reduce(p == 1 ? "ReduceL1" : "ReduceL2", axes);
  const auto power = static_cast<double>(p);
  const Term sum = g("Pow", {g("Abs", {x}).cast(DType::f64), x.like(power)}).reduce("ReduceSum", axes);
  return g("Pow", {sum, sum.like(1 / power)}).cast(x.type().dtype);
}

Terms lp_normalization(Expansion& g) {
  const Term length = norm(g, g.input(0), {g.integer("axis", -1)});
  return {g.input(0) / g("Where", {g("Equal", {length, length.like(0)}), length.like(1), length})};
}

Terms global_lp_pool(Expansion& g) { return {norm(g, g.input(0), axes_from(2, g.input(0)))}; }

Term negative_log_likelihood(Expansion& g, Term log_probabilities) {
  const std::string reduction = g.text("reduction", "mean");
  require(reduction == "none" || reduction == "sum" || reduction == "mean", "reduction cannot be '{}'", reduction);
  Term labels = g.input(1).cast(DType::i64);
  const std::optional<int64_t> ignored = g.take<int64_t>("ignore_index");
  const Term skips = ignored ? g("Equal", {labels, g.constant(Tensor::scalar(*ignored))}) : Term{};
  const auto unless_skipped = [&](Term x) { return skips ? g("Where", {skips, x.like(0), x}) : x; };
  labels = unless_skipped(labels);
  const Term picked = g("GatherElements", {log_probabilities, labels.unsqueeze({1})}, {{"axis", 1}});
  const Term weights = unless_skipped(g.optional_input(2) ? g("Gather", {g.input(2, 1), labels})
                                                          : g("Expand", {picked.like(1), labels.shape()}));
  const Term losses = unless_skipped(g("Neg", {picked.reshape({labels.shape()})})) * weights;
  if (reduction == "none") return losses;
  const Term total = losses.reduce("ReduceSum", {}, 0);
  return reduction == "sum" ? total : total / weights.reduce("ReduceSum", {}, 0);
}

Terms softmax_cross_entropy(Expansion& g) {
  const Term log_probabilities = g("LogSoftmax", {g.input(0)}, {{"axis", 1}});
  return {negative_log_likelihood(g, log_probabilities), log_probabilities};
}

/// a - b cos(t) + c cos(2t), in float32 as ONNX defines it.
Terms cosine_window(Expansion& g, float a, float b, float c) {
  const Term size = g.input(0, 0).cast(DType::i64);
  const Term period = (size - (g.integer("periodic", 1) != 0 ? 0 : 1)).cast(DType::f32);
  const Term angle = size.count_up().cast(DType::f32) * (period.like(2 * std::numbers::pi) / period);
  Term window = angle.like(a) - g("Cos", {angle}) * b;
  if (c != 0) window = window + g("Cos", {angle * 2}) * c;
  return {window.cast(g.dtype("output_datatype", DType::f32))};
}

Terms hamming_window(Expansion& g) {
  if (g.opset() < 29) return cosine_window(g, 25.0F / 46, 21.0F / 46, 0);
  return cosine_window(g, g.real("alpha", 0.54F), g.real("beta", 0.46F), 0);
}

/// The frames are gathered, and transformed together.
Terms short_time_fourier_transform(Expansion& g) {
  const Term signal = g.input(0, 3);
  const Term window = g.optional_input(2) ? g.input(2, 1) : Term{};
  const Term step = g.input(1).cast(DType::i64);
  const Term length = window ? window.size(0) : g.optional_input(3) ? g.input(3).cast(DType::i64) : signal.size(1);
  const Term starts = ((signal.size(1) - length) / step + 1).count_up(1) * step;
  const Term frames = g("Gather", {signal, starts + length.count_up()}, {{"axis", 1}});
  return {g("DFT", {window ? frames * window.unsqueeze({1}) : frames}, {{"onesided", g.integer("onesided", 1)}})};
}

Terms bernoulli(Expansion& g) {
  const Term chance = g.input(0);
  const DType dtype = g.dtype("dtype", chance.type().dtype);
  return {g("Less", {g("RandomUniformLike", {chance}, g.remaining_attributes()), chance}).cast(dtype)};
}

/// The twin that takes a tensor's shape does the drawing.
Terms draw_in_shape(Expansion& g, std::string_view op_type) {
  const std::optional<Shape> shape = g.take<Shape>("shape");
  require(shape.has_value(), "the attribute shape is missing");
  return {g(op_type, {g("ConstantOfShape", {g.list(*shape)})}, g.remaining_attributes())};
}

}  // namespace

std::span<const Expander> math_expanders() {
  static constexpr Expander expanders[] = {
      {"BatchNormalization", batch_normalization},
      {"Bernoulli", bernoulli},
      {"BlackmanWindow", [](Expansion& g) { return cosine_window(g, 0.42F, 0.5F, 0.08F); }},
      {"Celu", celu},
      {"Dropout", dropout},
      {"GeGLU", gated_gelu},
      {"GlobalLpPool", global_lp_pool},
      {"HammingWindow", hamming_window},
      {"HannWindow", [](Expansion& g) { return cosine_window(g, 0.5F, 0.5F, 0); }},
      {"LpNormalization", lp_normalization},
      {"Mean", mean},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"NegativeLogLikelihoodLoss", [](Expansion& g) { return Terms{negative_log_likelihood(g, g.input(0))}; }},
      {"RMSNormalization", rms_normalization},
      {"RandomNormal", [](Expansion& g) { return draw_in_shape(g, "RandomNormalLike"); }},
      {"RandomUniform", [](Expansion& g) { return draw_in_shape(g, "RandomUniformLike"); }},
      {"ReduceLogSum", reduce_log_sum},
      {"ReduceLogSumExp", reduce_log_sum_exp},
      {"STFT", short_time_fourier_transform},
      {"Shrink", shrink},
      {"SimplifiedLayerNormalization", rms_normalization},  // ONNX Runtime's, in the default domain.
      {"SoftmaxCrossEntropyLoss", softmax_cross_entropy},
      {"SwiGLU", gated_swish},
      {"Swish", swish},
      {"ThresholdedRelu", thresholded_relu},
  };
  return expanders;
}

}  // namespace qfuse::onnx
