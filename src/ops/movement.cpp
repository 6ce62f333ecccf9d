#include "ops/movement.hpp"

#include <numeric>
#include <utility>

#include "base/strided.hpp"
#include "ops/checks.hpp"
#include "ops/slices.hpp"

namespace qfuse::ops {
namespace {

// More than any file has, and few enough to allocate.
constexpr int64_t most_parts = 1 << 20;

/// Calls `visit(part, layout)` with the place of each part in `whole`, where they follow one another along `axis`.
template <class Visit>
void for_each_part(const Tensor& whole, int64_t axis, Tensors parts, const Visit& visit) {
  axis = normalize_axis(axis, whole.rank());
  const Layout layout = Layout::dense(whole.shape());
  for (int64_t start = 0; const Tensor& part : parts) {
    visit(part, layout.sliced(axis, start, part.shape()[axis]));
    start += part.shape()[axis];
  }
}

struct Padding {
  Dim before;
  Dim after;
};

std::vector<Padding> padding_of(const Dims& pads, const std::vector<int64_t>& axes, int64_t rank) {
  require(pads.size() == 2 * axes.size(), "{} axes need {} pads, not {}", axes.size(), 2 * axes.size(), pads.size());
  std::vector<Padding> padding(rank);
  for (size_t i = 0; i < axes.size(); ++i) padding[axes[i]] = {pads[i], pads[axes.size() + i]};
  return padding;
}

/// The elements of an axis that negative pads leave.
Range kept_range(const Padding& padding, int64_t size) {
  const int64_t begin = -std::clamp<int64_t>(padding.before.value(), -size, 0);
  return {begin, size + std::clamp<int64_t>(padding.after.value(), begin - size, 0)};
}

/// Which of `size` elements the padding repeats at `position`, which is counted from the first of them.
int64_t repeated_position(std::string_view mode, int64_t position, int64_t size) {
  const auto modulo = [&](int64_t period) { return position - floor_div(position, period) * period; };
  if (mode == "wrap") return modulo(size);
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(position, 0, size - 1);
  return size - 1 - std::abs(modulo(2 * (size - 1)) - (size - 1));
}

}  // namespace

Type Concat::infer(const Operands& in) const {
  Type type = in[0];
  const int64_t along = normalize_axis(axis, type.rank());
  for (int64_t index = 1; index < in.size(); ++index) {
    const Type& part = in[index];
    require_same_elements(in[0], part);
    require(part.rank() == type.rank(), "the inputs {} and {} differ in rank", in[0], part);
    for (int64_t other = 0; other < type.rank(); ++other) {
      if (other == along) continue;
      require(!never_equal(type.shape[other], part.shape[other]), "input {} is {}, but axis {} must have a size of {}",
              index, part, other, type.shape[other]);
      if (part.shape[other].is_constant() || !type.shape[other].has_formula()) type.shape[other] = part.shape[other];
    }
    type.shape[along] = type.shape[along] + part.shape[along];
  }
  return type;
}

std::optional<Dims> Concat::contents(const Operands& in) const {
  const Type type = infer(in);
  const bool is_short = type.shape[0].is_constant() && type.shape[0].value() <= longest_size_list;
  if (!is_short || (type.dtype != DType::i64 && type.dtype != DType::i32)) return std::nullopt;
  Dims joined;
  for (int64_t index = 0; index < in.size(); ++index) {
    if (!in[index].shape[0].is_constant()) return std::nullopt;
    std::ranges::copy(in.sizes(index), std::back_inserter(joined));
  }
  return joined;
}

void Concat::evaluate(Tensors in, Tensors out) const {
  for_each_part(out[0], axis, in, [&](const Tensor& part, const Layout& place) {
    copy_elements(part, Layout::dense(part.shape()), out[0], place);
  });
}

Type Gather::infer(const Operands& in) const {
  const Fact& indices = in.fact(1);
  require(is_integer(indices.type.dtype), "the indices must be integers, not {}", indices.type);
  Type type = in[0];
  const auto along = type.shape.begin() + normalize_axis(axis, type.rank());
  if (indices.constant && along->is_constant())
    for (const int64_t index : indices.constant.to_vector<int64_t>()) checked_index(index, along->value());
  type.shape.insert(type.shape.erase(along), indices.type.shape.begin(), indices.type.shape.end());
  return type;
}

std::optional<Dims> Gather::contents(const Operands& in) const {
  const std::optional<Dims>& list = in.fact(0).contents;
  const std::optional<Dims>& indices = in.fact(1).contents;
  if (!list || !indices || !all_constant(*indices)) return std::nullopt;
  Dims picked;
  for (const Dim& index : *indices) picked.push_back((*list)[checked_index(index.value(), std::ssize(*list))]);
  return picked;
}

void Gather::evaluate(Tensors in, Tensors out) const {
  const Lines lines(in[0].shape(), axis);
  std::vector<int64_t> indices = in[1].to_vector<int64_t>();
  for (int64_t& index : indices) index = checked_index(index, lines.length);
  gather_slices(in[0], lines.planes, lines.width, indices, out[0]);
}

std::vector<Type> Split::infer(const Operands& in) const {
  const int64_t along = normalize_axis(axis, in[0].rank());
  const Dim& whole = in[0].shape[along];
  require(in.has(1) != num_outputs.has_value(), "it takes either the sizes of the parts or num_outputs");
  Dims sizes;
  if (num_outputs) {
    require(*num_outputs >= 1 && *num_outputs <= most_parts, "num_outputs cannot be {}", *num_outputs);
    sizes.assign(*num_outputs, ceil_div(whole, Dim(*num_outputs)));
    sizes.back() = whole - sizes[0] * (*num_outputs - 1);
  } else {
    sizes = in.sizes(1);
  }
  if (sizes.empty() || never_equal(std::accumulate(sizes.begin(), sizes.end(), Dim()), whole))
    fail("the parts {} do not add up to {}", bracketed(sizes), whole);
  std::vector<Type> parts(sizes.size(), in[0]);
  for (size_t i = 0; i < sizes.size(); ++i) parts[i].shape[along] = sizes[i];
  return parts;
}

void Split::evaluate(Tensors in, Tensors out) const {
  for_each_part(in[0], axis, out, [&](const Tensor& part, const Layout& place) {
    copy_elements(in[0], place, part, Layout::dense(part.shape()));
  });
}

Type Pad::infer(const Operands& in) const {
  const bool fills = mode == "constant";
  require(fills || mode == "reflect" || mode == "edge" || mode == "wrap", "mode cannot be '{}'", mode);
  Type type = in[0];
  if (fills && in.has(2)) require_one_element(of_dtype(in, 2, type.dtype), "the value");
  require(!fills || in.has(2) || !type.quantization, "a quantized input needs a value to pad with");
  const std::vector<Padding> paddings = padding_of(in.sizes(1), axes_or_first(in, 3, type.rank()), type.rank());
  for (int64_t axis = 0; axis < type.rank(); ++axis) {
    const Padding& padding = paddings[axis];
    const Dim size = std::exchange(type.shape[axis], type.shape[axis] + padding.before + padding.after);
    if (!all_constant({size, padding.before, padding.after})) continue;
    const Range kept = kept_range(padding, size.value());
    require(fills || kept.size() > 0 || type.shape[axis] == 0, "axis {} is empty, so it has nothing to repeat", axis);
  }
  return type;
}

void Pad::evaluate(Tensors in, Tensors out) const {
  if (out[0].size() == 0) return;
  const Tensor value = is_given(in, 2) ? in[2] : Tensor::zeros(out[0].dtype(), {});
  const auto copy = [&](const std::optional<Layout>& from, const Layout& to) {
    copy_elements(from ? in[0] : value, from ? *from : Layout{}.broadcast_to(to.shape), out[0], to);
  };
  PadBoxes(*this, in[0].shape(), in).for_each(Layout::dense(in[0].shape()), Layout::dense(out[0].shape()), copy);
}

PadBoxes::PadBoxes(const Pad& pad, const Shape& input, Tensors in) {
  const int64_t rank = std::ssize(input);
  const auto axes = is_given(in, 3) ? normalize_axes(in[3].to_vector<int64_t>(), rank) : row_major(rank);
  for (size_t axis = 0; const Padding& padding : padding_of(to_dims(in[1].to_vector<int64_t>()), axes, rank)) {
    const int64_t size = input[axis] + padding.before.value() + padding.after.value();
    const Range kept = kept_range(padding, input[axis++]);
    const int64_t start = std::clamp<int64_t>(padding.before.value(), 0, size);
    std::vector<Stretch>& stretches = axes_.emplace_back();
    const auto add_margin = [&](Range positions) {
      if (pad.mode == "constant") return stretches.push_back({positions.size()});
      for (int64_t position = positions.begin; position < positions.end; ++position) {
        const int64_t from = kept.begin + repeated_position(pad.mode, position - start, kept.size());
        Stretch* last = position == positions.begin ? nullptr : &stretches.back();
        if (last && last->count == 1) last->step = from - *last->from;
        if (last && from == *last->from + last->count * last->step)
          ++last->count;
        else
          stretches.push_back({1, from});
      }
    };
    add_margin({0, start});
    stretches.push_back({kept.size(), kept.begin});
    add_margin({start + kept.size(), size});
    std::erase_if(stretches, [](const Stretch& stretch) { return stretch.count == 0; });
  }
}

double PadBoxes::count() const {
  double boxes = 1;
  for (const std::vector<Stretch>& stretches : axes_) boxes *= static_cast<double>(stretches.size());
  return boxes;
}

void PadBoxes::for_each(const Layout& input, const Layout& output, const Visit& visit, int64_t axis) const {
  if (axis == output.rank()) return visit(input, output);
  for (int64_t start = 0; const auto& [length, from, step] : axes_[axis]) {
    if (start == output.shape[axis]) break;
    const int64_t count = std::min(length, output.shape[axis] - start);
    const Layout part = output.sliced(axis, std::exchange(start, start + count), count);
    from ? for_each(input.sliced(axis, *from, count, step), part, visit, axis + 1) : visit(std::nullopt, part);
  }
}

}  // namespace qfuse::ops
