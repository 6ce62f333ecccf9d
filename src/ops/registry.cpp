#include "ops/registry.hpp"

#include "ops/activations.hpp"
#include "ops/bits.hpp"
#include "ops/col2im.hpp"
#include "ops/control.hpp"
#include "ops/conv.hpp"
#include "ops/conv_transpose.hpp"
#include "ops/detection.hpp"
#include "ops/elementwise.hpp"
#include "ops/grid_sample.hpp"
#include "ops/indexing.hpp"
#include "ops/integer_products.hpp"
#include "ops/linear_attention.hpp"
#include "ops/logic.hpp"
#include "ops/matmul.hpp"
#include "ops/movement.hpp"
#include "ops/normalization.hpp"
#include "ops/pool.hpp"
#include "ops/quantization.hpp"
#include "ops/random.hpp"
#include "ops/ranking.hpp"
#include "ops/rearrange.hpp"
#include "ops/recurrent.hpp"
#include "ops/reduce.hpp"
#include "ops/resize.hpp"
#include "ops/roi.hpp"
#include "ops/sequences.hpp"
#include "ops/series.hpp"
#include "ops/shape.hpp"
#include "ops/signal.hpp"
#include "ops/trigonometry.hpp"
#include "ops/unique.hpp"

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

constexpr const auto& entries = entries_for<
    Abs, Acos, Acosh, Add, And, ArgMax, ArgMin, Asin, Asinh, Atan, Atanh, AveragePool, BatchNormalization, BitCast,
    BitShift, BitwiseAnd, BitwiseNot, BitwiseOr, BitwiseXor, Cast, Ceil, Clip, Col2Im, Concat, ConcatFromSequence,
    ConstantOfShape, Conv, ConvInteger, ConvTranspose, Cos, Cosh, CumProd, CumSum, DFT, DepthToSpace, DequantizeLinear,
    Det, Div, DynamicQuantizeLinear, Elu, Equal, Erf, Exp, Expand, Expm1, Flatten, Floor, GRU, Gather, GatherElements,
    GatherND, Gelu, Gemm, GlobalAveragePool, GlobalMaxPool, Greater, GreaterOrEqual, GridSample, GroupNormalization,
    HardSigmoid, HardSwish, Identity, If, InstanceNormalization, IsInf, IsNaN, LRN, LSTM, LayerNormalization, LeakyRelu,
    Less, LessOrEqual, LinearAttention, Log, Log1p, LogCumSumExp, LogSoftmax, Loop, LpPool, MatMul, MatMulInteger, Max,
    MaxPool, MaxPoolWithIndices, MaxRoiPool, MelWeightMatrix, Min, Mish, Mod, Mul, Multinomial, Neg, NonMaxSuppression,
    NonZero, Not, OneHot, Or, PRelu, Pad, Pow, QuantizeLinear, RNN, RandomNormalLike, RandomUniformLike, RangeOf,
    Reciprocal, ReduceL1, ReduceL2, ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum, ReduceSumSquare, Relu,
    Reshape, Resize, ReverseSequence, RoiAlign, Round, Scan, ScatterElements, ScatterND, Selu, SequenceAt,
    SequenceConstruct, SequenceEmpty, SequenceErase, SequenceInsert, SequenceLength, ShapeOf, Sigmoid, Sign, Sin, Sinh,
    Size, Slice, Softmax, Softplus, Softsign, SpaceToDepth, Split, SplitToSequence, Sqrt, Squeeze, Sub, Sum, Tan, Tanh,
    Tile, TopK, Transpose, Unique, Unsqueeze, Where, Xor>;

const Entry* find_entry(std::string_view name) {
  const auto* entry = std::ranges::find(entries, name, &Entry::name);
  return entry == entries.end() ? nullptr : entry;
}

}  // namespace

bool is_registered(std::string_view name) { return find_entry(name) != nullptr; }

bool is_registered(const Op& op) {
  return std::ranges::any_of(entries, [&](const Entry& entry) { return *entry.type == op.revealed().type(); });
}

Op make_op(std::string_view name, std::span<const Attribute> attributes) {
  const Entry* entry = find_entry(name);
  require(entry != nullptr, "the operator {} is not supported", name);
  return entry->make(attributes);
}

}  // namespace qfuse::ops
