#include <cctype>
#include <cmath>
#include <map>

#include "formats/onnx/expansion.hpp"

namespace qfuse::onnx {
namespace {

/// One for each axis: a letter, or for an axis of the ellipsis its place from the end, as a negative number.
using Labels = std::vector<int>;

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Labels joined(std::initializer_list<Labels> lists) {
  Labels all;
  for (const Labels& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Labels those(Labels labels, const std::function<bool(int)>& keep) {
  std::erase_if(labels, std::not_fn(keep));
  return labels;
}

Labels parse_labels(std::string_view subscripts, int64_t ellipsis_rank) {
  Labels labels;
  const size_t dots = subscripts.find("...");
  for (size_t i = 0; i < subscripts.size(); ++i) {
    if (i == dots) {
      for (auto label = static_cast<int>(-ellipsis_rank); label < 0; ++label) labels.push_back(label);
      i += 2;
    } else {
      require(std::isalpha(static_cast<unsigned char>(subscripts[i])) != 0, "'{}' are no subscripts", subscripts);
      labels.push_back(subscripts[i]);
    }
  }
  return labels;
}

/// An operand of Einsum.
struct Factor {
  Term term;
  Labels labels;

  int64_t axis(int label) const { return std::ranges::find(labels, label) - labels.begin(); }
  Shape axes(const Labels& some) const {
    Shape list;
    for (const int label : some) list.push_back(axis(label));
    return list;
  }
  Terms sizes(const Labels& some) const {
    Terms list;
    for (const int label : some) list.push_back(term.size(axis(label)));
    return list;
  }

  /// Drops the axes of those labels by the operator, Squeeze or ReduceSum.
  void drop(std::string_view op_type, const Labels& some) {
    if (some.empty()) return;
    Expansion& g = *term.expansion;
    term = op_type == "Squeeze" ? g(op_type, {term, g.list(axes(some))}) : term.reduce(op_type, axes(some), 0);
    labels = those(labels, [&](int label) { return !has(some, label); });
  }

  void sum_all_but(const Labels& needed) {
    drop("ReduceSum", those(labels, [&](int label) { return !has(needed, label); }));
  }

  /// Leaves one axis of each label.
  void take_diagonals() {
    Expansion& g = *term.expansion;
    for (int64_t second = 0; second < std::ssize(labels); ++second) {
      const int label = labels[second];
      const int64_t first = axis(label);
      if (first == second) continue;
      Shape order = row_major(term.rank());
      std::erase_if(order, [&](int64_t each) { return each == first || each == second; });
      Labels others;
      for (const int64_t each : order) others.push_back(labels[each]);
      order.insert(order.end(), {first, second});
      const Term size = term.size(first);
      const Term moved = term.transpose(order);
      const Term flat = moved.reshape({moved.sizes(0, term.rank() - 2), size * size});
      term = g("Gather", {flat, size.count_up() * (size + 1)}, {{"axis", -1}});
      labels = joined({others, {label}});
      second = 0;
    }
  }

  /// [batch..., rows, columns], where the last two stand for any number of axes.
  Term as_matrices(const Labels& batch, const Labels& rows, const Labels& columns) const {
    const Term ordered = term.transpose(axes(joined({batch, rows, columns})));
    if (rows.size() == 1 && columns.size() == 1) return ordered;
    Terms shape = sizes(batch);
    for (const Labels& group : {rows, columns}) {
      shape.push_back(term.expansion->list(1));
      for (const Term& size : sizes(group)) shape.back() = shape.back() * size;
    }
    return ordered.reshape(shape);
  }
};

/// Multiplies two factors, and sums over the labels that are not needed afterwards.
Factor contract(Expansion& g, Factor a, Factor b, const Labels& needed) {
  if (a.term.value->constant) std::swap(a, b);  // Weights on the right make a layer.
  // An axis of size 1 broadcasts, so it may as well be absent.
  for (const auto [one, other] : {std::pair{&a, &b}, {&b, &a}})
    one->drop("Squeeze", those(one->labels, [&](int label) {
                return has(other->labels, label) && one->term.type().shape[one->axis(label)] == 1;
              }));
  a.sum_all_but(joined({needed, b.labels}));
  b.sum_all_but(joined({needed, a.labels}));
  const Labels batch = those(a.labels, [&](int label) { return has(b.labels, label) && has(needed, label); });
  const Labels depth = those(a.labels, [&](int label) { return !has(needed, label); });
  const Labels rows = those(a.labels, [&](int label) { return !has(b.labels, label); });
  const Labels columns = those(b.labels, [&](int label) { return !has(a.labels, label); });
  for (const int label : depth)
    require(!never_equal(a.term.type().shape[a.axis(label)], b.term.type().shape[b.axis(label)]),
            "{} and {} differ in their inner sizes", a.term.type(), b.term.type());
  Term product =
      g(depth.empty() ? "Mul" : "MatMul", {a.as_matrices(batch, rows, depth), b.as_matrices(batch, depth, columns)});
  if (rows.size() != 1 || columns.size() != 1) {
    Terms shape{product.sizes(0, std::ssize(batch))};
    for (const Terms& sizes : {a.sizes(rows), b.sizes(columns)}) shape.insert(shape.end(), sizes.begin(), sizes.end());
    product = product.reshape(shape);
  }
  return {product, joined({batch, rows, columns})};
}

Terms einsum(Expansion& g) {
  std::string equation = g.text("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow);
  require(std::ranges::count(left, ',') + 1 == g.input_count(), "'{}' is no equation for {} inputs", equation,
          g.input_count());
  std::vector<Factor> factors;
  std::map<int, int> uses;
  for (size_t start = 0; start <= left.size();) {
    const std::string subscripts = left.substr(start, left.find(',', start) - start);
    start += subscripts.size() + 1;
    Term input = g.input(std::ssize(factors));
    if (!input.type().has_rank && subscripts.find('.') == std::string::npos)
      input = g.input(std::ssize(factors), std::ssize(subscripts));
    if (size_of(input.type().dtype) < 4) input = input.cast(DType::i32);  // ONNX's MatMul has no narrower integers.
    Labels labels = parse_labels(subscripts, input.rank() + 3 - std::ssize(subscripts));
    require(std::ssize(labels) == input.rank(), "the subscripts '{}' do not fit {}", subscripts, input.type());
    for (const int label : labels) ++uses[label];
    factors.emplace_back(input, std::move(labels)).take_diagonals();
  }
  Labels result;
  for (const auto [label, count] : uses)
    if (label < 0 || count == 1) result.push_back(label);
  if (arrow != std::string::npos)
    result =
        parse_labels(equation.substr(arrow + 2), std::ranges::count_if(result, [](int label) { return label < 0; }));
  for (const int label : result)
    require(uses.contains(label) && std::ranges::count(result, label) == 1,
            "each of the output's subscripts in '{}' must occur once there, and in an input", equation);

  Factor product = factors[0];
  for (size_t next = 1; next < factors.size(); ++next) {
    Labels needed = result;
    for (const Factor& later : std::span(factors).subspan(next + 1)) needed = joined({needed, later.labels});
    product = contract(g, product, factors[next], needed);
  }
  product.sum_all_but(result);
  return {product.term.transpose(product.axes(result)).cast(g.input(0).type().dtype)};
}

/// For integers, and from opset 29 on for a first input of any rank.
Terms gemm(Expansion& g) {
  Term a = g.input(0);
  const DType dtype = a.type().dtype;
  if (!is_integer(dtype) && (g.opset() < 29 || a.rank() == 2)) return {};
  const auto scaled = [&](Term x, float factor) {
    return is_float(dtype) || factor == std::trunc(factor) ? x * factor : (x.cast(DType::f64) * factor).cast(dtype);
  };
  Shape order = row_major(a.rank());
  if (g.integer("transA", 0) != 0 && a.rank() > 1) std::swap(order[a.rank() - 2], order.back());
  const Term b = g.input(1, 2).transpose(g.integer("transB", 0) != 0 ? Shape{1, 0} : Shape{0, 1});
  const Term product = scaled(g("MatMul", {a.transpose(order), b}), g.real("alpha", 1));
  const float beta = g.real("beta", 1);
  return {g.optional_input(2) && beta != 0 ? product + scaled(g.input(2), beta) : product};
}

Terms grouped_matmul(Expansion& g) {
  const Term groups = g.input(2, 2);
  Term weights = g("Gather", {g.input(1, 3), groups});
  if (g.integer("transB", 0) != 0) weights = weights.transpose({0, 1, 3, 2});
  const Term product = g("Squeeze", {g("MatMul", {g.input(0, 2).unsqueeze({1, 2}), weights}), g.list(2)});
  return {g.optional_input(3) ? product + g("Gather", {g.input(3, 2), groups}) : product};
}

}  // namespace

std::span<const Expander> product_expanders() {
  static constexpr Expander expanders[] = {{"Einsum", einsum}, {"Gemm", gemm}, {"GroupedMatMul", grouped_matmul}};
  return expanders;
}

}  // namespace qfuse::onnx
