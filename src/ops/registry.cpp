#include "ops/registry.hpp"

#include "ops/control.hpp"
#include "ops/conv.hpp"
#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/normalization.hpp"
#include "ops/pool.hpp"
#include "ops/quantization.hpp"
#include "ops/reduce.hpp"
#include "ops/resize.hpp"
#include "ops/shape.hpp"

namespace qfuse::ops {
namespace {

using AttributeValue = decltype(Attribute::value);

std::string_view kind_of(const AttributeValue& value) {
  constexpr std::array<std::string_view, std::variant_size_v<AttributeValue>> kinds{
      "an integer",       "a float",  "a string", "a list of integers",
      "a list of floats", "a tensor", "a graph",  "a list of strings"};
  return kinds[value.index()];
}

/// Sets the field that an attribute names, as an operator's `fields` visits it.
struct FieldSetter {
  const Attribute& attribute;
  bool found = false;

  template <class Field>
  void operator()(std::string_view name, Field& field) {
    if (name != attribute.name) return;
    const Field* given = std::get_if<Field>(&attribute.value);
    if (!given) fail("the attribute {} must be {}, not {}", name, kind_of(Field{}), kind_of(attribute.value));
    field = *given;
    found = true;
  }
  template <class Field>
  void operator()(std::string_view name, std::optional<Field>& field) {
    if (name == attribute.name) (*this)(name, field.emplace());
  }
};

template <class T>
Op make(std::span<const Attribute> attributes) {
  T op;
  for (const Attribute& attribute : attributes) {
    FieldSetter setter{attribute};
    if constexpr (requires { op.fields(setter); }) op.fields(setter);
    require(setter.found, "it has no attribute {}", attribute.name);
  }
  // For an attribute that has no default, and is no std::optional because every use of the operator needs it.
  if constexpr (requires { T::required; })
    require(std::ranges::count(attributes, T::required, &Attribute::name) > 0, "the attribute {} is missing",
            T::required);
  return op;
}

struct Entry {
  std::string_view name;
  const std::type_info* type;
  Op (*make)(std::span<const Attribute>);
};

template <class... T>
constexpr std::array<Entry, sizeof...(T)> entries_for{Entry{T::name, &typeid(T), make<T>}...};

constexpr const auto& entries =
    entries_for<Abs, Add, AveragePool, BatchNormalization, Cast, Ceil, Clip, Concat, ConstantOfShape, Conv,
                DequantizeLinear, Div, Equal, Erf, Exp, Expand, Flatten, Floor, Gather, Gemm, GlobalAveragePool,
                GlobalMaxPool, Greater, HardSigmoid, HardSwish, Identity, If, LRN, LeakyRelu, Less, Log, LogSoftmax,
                MatMul, Max, MaxPool, Min, Mul, Neg, Not, PRelu, Pad, Pow, QuantizeLinear, Reciprocal, ReduceMax,
                ReduceMean, ReduceMin, ReduceSum, Relu, Reshape, Resize, ShapeOf, Sigmoid, Size, Slice, Softmax, Split,
                Sqrt, Squeeze, Sub, Sum, Tanh, Transpose, Unsqueeze, Where>;

const Entry* find_entry(std::string_view name) {
  const auto* entry = std::ranges::find(entries, name, &Entry::name);
  return entry == entries.end() ? nullptr : entry;
}

}  // namespace

bool is_registered(std::string_view name) { return find_entry(name) != nullptr; }

bool is_registered(const Op& op) {
  const Entry* entry = find_entry(op.name());
  return entry && *entry->type == op.type();
}

Op make_op(std::string_view name, std::span<const Attribute> attributes) {
  const Entry* entry = find_entry(name);
  require(entry != nullptr, "the operator {} is not supported", name);
  return entry->make(attributes);
}

}  // namespace qfuse::ops
