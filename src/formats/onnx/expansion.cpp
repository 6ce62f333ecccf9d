#include "formats/onnx/expansion.hpp"

#include "ops/element_type.hpp"
#include "ops/registry.hpp"

namespace qfuse::onnx {

Term Term::like(double number) const {
  return expansion->constant(ops::converted(Tensor::scalar(number), type().dtype));
}

Term Term::cast(DType dtype) const {
  return dtype == type().dtype ? *this : (*expansion)("Cast", {*this}, {{"to", ops::onnx_code(dtype)}});
}

Term Term::size(int64_t axis) const {
  if (!type().has_rank) return (*expansion)("Gather", {shape(), expansion->list(axis)});
  axis = normalize_axis(axis, rank());
  return sizes(axis, axis + 1);
}

Term Term::shape() const { return type().has_rank ? sizes(0, rank()) : (*expansion)("Shape", {*this}); }

Term Term::sizes(int64_t first, int64_t last) const {
  require(0 <= first && first <= last && last <= rank(), "{} has too few axes", type());
  const Dims dims(type().shape.begin() + first, type().shape.begin() + last);
  if (all_constant(dims)) return expansion->list(to_shape(dims));
  return (*expansion)("Shape", {*this}, {{"start", first}, {"end", last}});
}

Term Term::reshape(const Terms& lists) const {
  const Term shape = lists.empty() ? expansion->list(Shape{}) : expansion->concat(lists);
  return (*expansion)("Reshape", {*this, shape}, {{"allowzero", 1}});
}

Term Term::transpose(const Shape& permutation) const {
  return permutation == row_major(rank()) ? *this : (*expansion)("Transpose", {*this}, {{"perm", permutation}});
}

Term Term::unsqueeze(const Shape& axes) const {
  return axes.empty() ? *this : (*expansion)("Unsqueeze", {*this, expansion->list(axes)});
}

Term Term::slice(int64_t axis, Term begin, Term end) const {
  return (*expansion)("Slice", {*this, begin, end, expansion->list(axis)});
}

Term Term::reduce(std::string_view op_type, const Shape& axes, int64_t keepdims) const {
  return (*expansion)(op_type, {*this, expansion->list(axes)}, {{"keepdims", keepdims}});
}

Term Term::count_up(int64_t more_axes) const {
  const Term limit = rank() == 0 ? *this : reshape({});
  const AxisOrder axes = row_major(more_axes + 1);
  return (*expansion)("Range", {like(0), limit, like(1)}).unsqueeze({axes.begin() + 1, axes.end()});
}

Term Term::split_heads(int64_t heads) const {
  return reshape({sizes(0, 2), expansion->list(heads), size(2) / expansion->list(heads)}).transpose({0, 2, 1, 3});
}

Term Term::join_heads() const { return transpose({0, 2, 1, 3}).reshape({size(0), size(2), size(1) * size(3)}); }

Term Term::over_root_mean_square(const Shape& axes, float epsilon) const {
  return *this / (*expansion)("Sqrt", {(*this * *this).reduce("ReduceMean", axes) + epsilon});
}

Term operator+(Term a, Term b) { return (*a.expansion)("Add", {a, b}); }
Term operator-(Term a, Term b) { return (*a.expansion)("Sub", {a, b}); }
Term operator*(Term a, Term b) { return (*a.expansion)("Mul", {a, b}); }
Term operator/(Term a, Term b) { return (*a.expansion)("Div", {a, b}); }

Term Expansion::input(int64_t index) {
  const Term term = optional_input(index);
  require(term.value != nullptr, "input {} is missing", index);
  return term;
}

Term Expansion::input(int64_t index, int64_t rank) {
  const Term term = input(index);
  // Zeros keep the sizes, so this only gives a rank to an input whose own is known at run time.
  if (!term.type().has_rank) return (*this)("Reshape", {term, list(Shape(rank, 0))});
  require(term.rank() == rank, "input {} must have rank {}, but is {}", index, rank, term.type());
  return term;
}

int64_t Expansion::integer(std::string_view attribute, int64_t otherwise) {
  return take<int64_t>(attribute).value_or(otherwise);
}

float Expansion::real(std::string_view attribute, float otherwise) {
  return take<float>(attribute).value_or(otherwise);
}

std::string Expansion::text(std::string_view attribute, std::string_view otherwise) {
  return take<std::string>(attribute).value_or(std::string(otherwise));
}

DType Expansion::dtype(std::string_view attribute, DType otherwise) {
  return ops::dtype_from_onnx(integer(attribute, ops::onnx_code(otherwise)));
}

Term Expansion::operator()(std::string_view op_type, const Terms& inputs, const std::vector<Attribute>& attributes) {
  return add(ops::make_op(op_type, attributes), inputs).front();
}

Terms Expansion::add(Op op, const Terms& inputs) {
  std::vector<Value*> values;
  for (const Term& input : inputs) values.push_back(input.value);
  while (!values.empty() && !values.back()) values.pop_back();
  std::string name = formatted("{}/{}", node_.name, op.name());
  Node& added = node_.graph.add_node(std::move(op), std::move(values), std::move(name));
  added.origins = {node_.name};
  Terms outputs;
  for (Value* output : added.outputs) outputs.push_back({this, output});
  return outputs;
}

Term Expansion::constant(Tensor tensor) { return {this, node_.graph.add_constant(std::move(tensor))}; }

Term Expansion::concat(const Terms& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : (*this)("Concat", parts, {{"axis", axis}});
}

const Expander* find_expander(std::string_view op_type) {
  for (const auto family : {attention_expanders, image_expanders, index_expanders, math_expanders, product_expanders,
                            quantized_expanders, transformer_expanders})
    for (const Expander& expander : family())
      if (expander.op_type == op_type) return &expander;
  return nullptr;
}

}  // namespace qfuse::onnx
