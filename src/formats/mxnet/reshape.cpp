#include "base/arithmetic.hpp"
#include "formats/mxnet/idioms.hpp"

namespace qfuse::mxnet {
namespace {

constexpr int64_t infer = -1;

/// The entries of a target shape that are not sizes.
struct Codes {
  std::optional<int64_t> copy{};
  std::optional<int64_t> drop{};
  std::optional<int64_t> copy_rest{};
  std::optional<int64_t> merge{};
  std::optional<int64_t> split{};
};

constexpr Codes legacy_codes{.copy = 0, .copy_rest = -2, .merge = -3, .split = -4};
constexpr Codes npx_codes{.copy = -2, .drop = -3, .copy_rest = -4, .merge = -5, .split = -6};

/// Replaces a -1 with the size that makes the product `count`. False if none does.
bool complete(std::span<Dim> sizes, const Dim& count) {
  if (const auto open = std::ranges::find(sizes, Dim(infer)); open != sizes.end()) {
    *open = 1;
    if (product(sizes) == 0) return false;
    *open = floor_div(count, product(sizes));
  }
  const auto is_negative = [](const Dim& size) { return size.is_constant() && size.value() < 0; };
  return std::ranges::none_of(sizes, is_negative) && !never_equal(product(sizes), count);
}

/// Reads `target` while a cursor moves over `from`. Nothing if they don't fit.
std::optional<Dims> decode(Builder& b, const Dims& from, const Shape& target, const Codes& codes) {
  Dims shape;
  size_t cursor = 0;
  for (size_t i = 0; i < target.size(); ++i) {
    const int64_t code = target[i];
    const size_t left = from.size() - std::min(cursor, from.size());
    if (code == codes.copy_rest) {
      for (; cursor < from.size(); ++cursor) shape.push_back(from[cursor]);
      continue;
    }
    if (left == 0 && (code == codes.copy || code == codes.drop || code == codes.split)) return std::nullopt;
    if (code == codes.copy) {
      shape.push_back(from[cursor]);
    } else if (code == codes.drop) {
      b.expect(from[cursor], 1, "the size of a dropped axis");
    } else if (code == codes.merge) {
      if (left < 2) return std::nullopt;
      shape.push_back(from[cursor] * from[cursor + 1]);
      ++cursor;
    } else if (code == codes.split) {
      if (i + 2 >= target.size()) return std::nullopt;
      shape.insert(shape.end(), {target[i + 1], target[i + 2]});
      if (!complete(std::span(shape).last(2), from[cursor])) return std::nullopt;
      i += 2;
    } else {
      shape.emplace_back(code);
    }
    ++cursor;
  }
  return complete(shape, product(from)) ? std::optional(shape) : std::nullopt;
}

Value* reshape_by(Builder& b, const Shape& target, const Codes& codes, bool reverse) {
  Value* x = b.input();
  const auto in_order = [&]<class List>(const List& list) { return reverse ? List(list.rbegin(), list.rend()) : list; };
  const std::optional<Dims> shape = decode(b, in_order(x->type.shape), in_order(target), codes);
  require(shape.has_value(), "cannot reshape {} to {}", x->type, bracketed(target));
  return b.reshape(x, in_order(*shape));
}

Value* legacy_reshape(Builder& b) {
  const bool reverse = b.flag("reverse");
  const bool keeps_first = b.flag("keep_highest");
  std::optional<Shape> older = b.find<Shape>("target_shape");
  if (b.find<Shape>("shape") || !older) return reshape_by(b, b.get<Shape>("shape"), legacy_codes, reverse);
  std::ranges::replace(*older, 0, infer);
  if (keeps_first) older->front() = *legacy_codes.copy;
  return reshape_by(b, *older, legacy_codes, false);
}

Shape new_shape(Builder& b) {
  b.choice("order", {"C"});
  require(b.has("newshape"), "the attribute newshape is missing");
  return b.get<Shape>("newshape", {});
}

/// The axes from `side`_begin up to `side`_end.
Range listed_range(Builder& b, const std::string& side, int64_t rank) {
  Range range{b.get<int64_t>(side + "_begin", 0), b.get<int64_t>(side + "_end", rank)};
  for (int64_t* bound : {&range.begin, &range.end}) *bound += *bound < 0 ? rank : 0;
  require(0 <= range.begin && range.begin <= range.end && range.end <= rank, "{0}_begin and {0}_end don't fit {1} axes",
          side, rank);
  return range;
}

Value* reshape_like(Builder& b) {
  Dims shape = b.input(0)->type.shape;
  const Dims& like = b.input(1)->type.shape;
  const Range replaced = listed_range(b, "lhs", std::ssize(shape));
  const Range taken = listed_range(b, "rhs", std::ssize(like));
  shape.insert(shape.erase(shape.begin() + replaced.begin, shape.begin() + replaced.end), like.begin() + taken.begin,
               like.begin() + taken.end);
  return b.reshape(b.input(0), shape);
}

Value* squeeze(Builder& b) {
  Value* x = b.input();
  Shape axes = b.get<Shape>("axis", {});
  for (int64_t& axis : axes) axis = normalize_axis(axis, x->type.rank());
  if (axes.empty())
    for (int64_t axis = 0; axis < x->type.rank(); ++axis)
      if (x->type.shape[axis].value() == 1) axes.push_back(axis);
  for (const int64_t axis : axes) b.expect(x->type.shape[axis], 1, "the size of a squeezed axis");
  return unless_scalar(b, b.squeeze(x, axes));
}

}  // namespace

Translations reshape_translations() {
  return {
      {"Reshape reshape", single(legacy_reshape)},
      {"_npx_reshape _npi_reshape",
       single([](Builder& b) { return reshape_by(b, new_shape(b), npx_codes, b.flag("reverse")); })},
      {"_np_reshape", single([](Builder& b) { return reshape_by(b, new_shape(b), {}, false); })},
      {"reshape_like _npx_reshape_like", single(reshape_like)},
      {"Flatten flatten _npx_batch_flatten",
       single([](Builder& b) { return b.emit("Flatten", {b.input()}, {{"axis", 1}}); })},
      {"squeeze _np_squeeze _npi_squeeze", single(squeeze)},
      {"expand_dims _npi_expand_dims",
       single([](Builder& b) { return b.unsqueeze(b.input(), {b.get<int64_t>("axis")}); })},
      {"_np_copy _npi_copy", single([](Builder& b) { return b.input(); })},
  };
}

}  // namespace qfuse::mxnet
