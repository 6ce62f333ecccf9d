#include "formats/mxnet/windows.hpp"

namespace qfuse::mxnet {
namespace {

/// One pool, on an image with its channels first.
class Pooling {
 public:
  Pooling(Builder& b, int64_t rank)
      : b_(b),
        is_v1_(b.node().op == "Pooling_v1"),
        global_(b.flag("global_pool")),
        convention_(b.choice("pooling_convention", {"valid", "full", "same"})),
        counts_padding_(b.flag("count_include_pad", true)) {
    if (global_) {
      b.ignore({"kernel", "stride", "pad"});
      return;
    }
    kernel_ = per_axis(b, "kernel", b.get<Shape>("kernel").size(), 1);
    require(rank == std::ssize(kernel_) + 2, "it needs an input with {} axes, not {}", kernel_.size() + 2, rank);
    strides_ = per_axis(b, "stride", kernel_.size(), 1);
    before_ = after_ = per_axis(b, "pad", kernel_.size(), 0);
    if (convention_ != "same") return;
    require(std::ranges::max(before_) == 0, "the attribute pad must be 0 where pooling_convention is same");
    for (size_t axis = 0; axis < kernel_.size(); ++axis) after_[axis] = kernel_[axis] - 1;
  }

  Value* maximum(Value* x) const {
    if (global_) return b_.emit("GlobalMaxPool", {x});
    if (!is_v1_ || std::ranges::max(before_) == 0) return pool("MaxPool", x, {}, std::numeric_limits<float>::lowest());
    Pooling unpadded = *this;
    unpadded.before_ = unpadded.after_ = Shape(kernel_.size(), 0);
    return unpadded.maximum(with_zeros(x, after_));
  }

  Value* average(Value* x) const {
    if (global_) return b_.emit("GlobalAveragePool", {x});
    if (is_v1_ && convention_ == "full") return mean_over_kernel(x);
    return pool("AveragePool", x, {{"count_include_pad", counts_padding_ ? 1 : 0}}, 0);
  }

  Value* sum(Value* x) const {
    Shape spatial = row_major(x->type.rank());
    spatial.erase(spatial.begin(), spatial.begin() + 2);
    if (global_) return b_.emit("ReduceSum", {x, b_.integers(spatial)});
    return with_number(b_, "Mul", mean_over_kernel(x), static_cast<double>(element_count(kernel_)));
  }

 private:
  Value* with_zeros(Value* x, const Shape& after) const {
    return b_.emit("Pad", {x, b_.integers(followed_by(followed_by({0, 0}, before_), followed_by({0, 0}, after)))});
  }

  /// With the zeros spelt out, every window has the same divisor.
  Value* mean_over_kernel(Value* x) const {
    Shape after = after_;
    for (size_t axis = 0; convention_ == "full" && axis < after.size(); ++axis) after[axis] += strides_[axis] - 1;
    return b_.emit("AveragePool", {with_zeros(x, after)}, {{"kernel_shape", kernel_}, {"strides", strides_}});
  }

  /// Rounding up, MXNet keeps a window that starts in the padding and ONNX does not. It holds `of_nothing`.
  Value* pool(std::string_view op, Value* x, OnnxAttributes attributes, double of_nothing) const {
    const bool rounds_up = convention_ == "full";
    attributes.insert(attributes.end(), {{"kernel_shape", kernel_},
                                         {"strides", strides_},
                                         {"pads", followed_by(before_, after_)},
                                         {"ceil_mode", rounds_up ? 1 : 0}});
    Value* y = b_.emit(op, {x}, attributes);
    const int64_t rank = x->type.rank();
    Dims pads(2 * rank);
    for (size_t axis = 0; rounds_up && axis < kernel_.size(); ++axis)
      pads[rank + 2 + axis] =
          ceil_div(x->type.shape[2 + axis] + (2 * before_[axis] - kernel_[axis]), Dim(strides_[axis])) + 1 -
          y->type.shape[2 + axis];
    return pads == Dims(2 * rank) ? y : b_.emit("Pad", {y, b_.sizes(pads), b_.scalar_like(of_nothing, y)});
  }

  Builder& b_;
  /// The older operator counts its padding as zeros in a maximum, and always divides by the whole kernel.
  bool is_v1_;
  bool global_;
  std::string convention_;
  bool counts_padding_;
  Shape kernel_;
  Shape strides_;
  Shape before_;
  Shape after_;
};

Value* pooling(Builder& b) {
  const int64_t rank = b.input()->type.rank();
  require(rank >= 3 && rank <= 5, "it needs an input with 3 to 5 axes, not {}", b.input()->type);
  const bool channels_last = has_channels_last(b);
  Value* x = channels_last ? moved_axis(b, b.input(), -1, 1) : b.input();
  const Pooling pool(b, rank);
  const std::string type = b.choice("pool_type", {"max", "avg", "sum", "lp"});
  if (type != "lp") b.ignore({"p_value"});
  const int64_t power = type == "lp" ? b.get<int64_t>("p_value") : 1;
  require(power >= 1 && power <= 3, "the attribute p_value cannot be {}", power);
  if (power > 1) x = with_number(b, "Pow", x, static_cast<double>(power));
  x = type == "max" ? pool.maximum(x) : type == "avg" ? pool.average(x) : pool.sum(x);
  if (power > 1) x = b.translate(power == 2 ? "sqrt" : "cbrt", {x});
  return channels_last ? moved_axis(b, x, 1, -1) : x;
}

/// [size, cells]: the share that each position has in each cell's average.
Value* cell_shares(Builder& b, const Dim& size, int64_t cells, DType dtype) {
  Value* starts = b.emit("Mul", {positions(b, b.size(cells)), b.size(size)});
  Value* first = b.emit("Div", {starts, b.size(cells)});
  Value* end = b.emit("Div", {b.emit("Add", {starts, b.size(size + (cells - 1))}), b.size(cells)});
  Value* position = b.unsqueeze(positions(b, b.size(size)), {1});
  Value* inside = b.emit("And", {b.emit("GreaterOrEqual", {position, first}), b.emit("Less", {position, end})});
  return b.emit("Div", {b.cast(inside, dtype), b.cast(b.emit("Sub", {end, first}), dtype)});
}

Value* adaptive_average(Builder& b) {
  Value* x = b.input();
  b.expect_rank(x, 4);
  Shape cells = b.get<Shape>(b.has("kernel") ? "kernel" : "output_size", {1});
  require(cells.size() <= 2 && std::ranges::min(cells) > 0, "the attribute output_size cannot be {}", bracketed(cells));
  cells.resize(2, cells.front());
  if (cells == Shape{1, 1}) return b.emit("GlobalAveragePool", {x});
  const Dims& shape = x->type.shape;
  const auto divides = [&](size_t axis) {
    return shape[2 + axis].is_constant() && shape[2 + axis].value() % cells[axis] == 0;
  };
  if (divides(0) && divides(1)) {
    const Shape kernel{shape[2].value() / cells[0], shape[3].value() / cells[1]};
    return b.emit("AveragePool", {x}, {{"kernel_shape", kernel}, {"strides", kernel}});
  }
  for (const int64_t count : {cells[1], cells[0]})
    x = b.transpose(b.emit("MatMul", {x, cell_shares(b, x->type.shape[3], count, x->type.dtype)}), {0, 1, 3, 2});
  return x;
}

}  // namespace

Translations pooling_translations() {
  return {
      {"Pooling Pooling_v1 _npx_pooling", single(pooling)},
      {"_contrib_AdaptiveAvgPooling2D", single(adaptive_average)},
  };
}

}  // namespace qfuse::mxnet
