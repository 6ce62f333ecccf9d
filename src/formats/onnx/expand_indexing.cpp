#include "formats/onnx/expansion.hpp"

namespace qfuse::onnx {
namespace {

/// For the last two axes of `x`: how far each element lies above the main diagonal.
Term diagonal_of_each(Term x) { return x.size(-1).count_up() - x.size(-2).count_up(1); }

Terms trilu(Expansion& g) {
  const Term x = g.input(0);
  const Term k = g.optional_input(1) ? g.input(1).reshape({}) : g.constant(Tensor::scalar(int64_t{0}));
  const Term stays = g(g.integer("upper", 1) != 0 ? "GreaterOrEqual" : "LessOrEqual", {diagonal_of_each(x), k});
  // Few engines have Where for booleans.
  return {x.type().dtype == DType::boolean ? g("And", {stays, x}) : g("Where", {stays, x, x.like(0)})};
}

Terms eye_like(Expansion& g) {
  const Term x = g.input(0, 2);
  return {g("Equal", {diagonal_of_each(x), g.list(g.integer("k", 0))}).cast(g.dtype("dtype", x.type().dtype))};
}

/// Before opset 13 it runs over `axis` and all later axes together.
Terms hardmax(Expansion& g) {
  const Term x = g.input(0);
  const bool flattens = g.opset() < 13;
  const int64_t given = normalize_axis(g.integer("axis", flattens ? 1 : -1), x.rank());
  const Term lines = flattens ? g("Flatten", {x}, {{"axis", given}}) : x;
  const int64_t axis = flattens ? 1 : given;
  const Term places = lines.size(axis).count_up(lines.rank() - 1 - axis);
  return {g("Equal", {g("ArgMax", {lines}, {{"axis", axis}}), places}).cast(x.type().dtype).reshape({x.shape()})};
}

Terms compress(Expansion& g) {
  const Term picks = g("Squeeze", {g("NonZero", {g.input(1, 1)}), g.list(0)});
  const std::optional<int64_t> axis = g.take<int64_t>("axis");
  const Term data = axis ? g.input(0) : g.input(0).reshape({g("Size", {g.input(0)}).unsqueeze({0})});
  return {g("Gather", {data, picks}, {{"axis", axis.value_or(0)}})};
}

/// The reduction "mean" of opset 29, as a sum over a count.
Terms scatter_mean(Expansion& g, std::string_view op_type) {
  const std::string reduction = g.text("reduction", "none");
  std::vector<Attribute> attributes = g.remaining_attributes();
  attributes.push_back({"reduction", reduction == "mean" ? "add" : reduction});
  const auto scatter = [&](Term data, Term updates) { return g(op_type, {data, g.input(1), updates}, attributes); };
  const Term data = g.input(0);
  if (reduction != "mean") return {scatter(data, g.input(2))};
  const DType dtype = data.type().dtype;
  const DType wide = is_float(dtype) ? DType::f64 : DType::i64;
  const Term sum = scatter(data.cast(wide), g.input(2).cast(wide));
  const Term count = scatter(g("Expand", {sum.like(1), data.shape()}), g("Expand", {sum.like(1), g.input(2).shape()}));
  // Integers round down.
  return {((is_float(dtype) ? sum : sum - g("Mod", {sum, count})) / count).cast(dtype)};
}

template <bool OfSlices>
Terms scatter(Expansion& g) {
  return g.opset() < 29 ? Terms{} : scatter_mean(g, OfSlices ? "ScatterND" : "ScatterElements");
}

}  // namespace

std::span<const Expander> index_expanders() {
  static constexpr Expander expanders[] = {
      {"Compress", compress},       {"EyeLike", eye_like}, {"Hardmax", hardmax}, {"ScatterElements", scatter<false>},
      {"ScatterND", scatter<true>}, {"Trilu", trilu},
  };
  return expanders;
}

}  // namespace qfuse::onnx
