#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <typeinfo>
#include <variant>
#include <vector>

#include "base/layout.hpp"
#include "graph/type.hpp"

namespace qfuse {

class Graph;

/// A graph that an operator runs, such as a branch. It has no outer scope: what it uses is among the node's inputs.
using Subgraph = std::shared_ptr<const Graph>;

struct Attribute {
  std::string name;
  std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>, Tensor, Subgraph,
               std::vector<std::string>>
      value;
};

/// Dense tensors. An optional input that was left out is an empty handle, or past the end.
using Tensors = std::span<const Tensor>;

inline bool is_given(Tensors in, size_t index) { return index < in.size() && in[index]; }

/// An operator is a plain struct. It must have
///   static constexpr std::string_view name;          ONNX's name, for one of ONNX's operators
///   Type infer(const Operands&) const;               or std::vector<Type>; refuses inputs that it cannot take
/// and, unless it exists only as a kernel, one of
///   void evaluate(Tensors in, Tensors out) const;    slow and obvious; `out` is allocated with the inferred types
///   Layout view(const Layout&, const Operands&) const;   for one that only picks elements of its first input
///   static constexpr bool reshapes = true;           for one that only gives its first input a new shape
///   std::vector<Tensor> produce(Tensors in) const;   for one whose output sizes only its work reveals
/// It may have
///   void fields(auto&& visit);                       visit("axis", axis) for each attribute; std::optional if it may
///   be absent std::optional<Dims> contents(const Operands&) const;   the output's elements, where it computes on sizes
///   Dim multiply_adds(const Operands&, const Type& output) const;
///   static constexpr bool is_random = true;          if it must never be folded into a constant
///   static constexpr bool takes_any_type = true;     if `infer` handles sequences and unknown ranks itself
template <class T>
concept Operator = requires(const T& op, const Operands& operands) {
  { T::name } -> std::convertible_to<std::string_view>;
  op.infer(operands);
};

/// Any operator, immutable and cheap to copy.
class Op {
 public:
  template <Operator T>
  Op(T op) : self_(std::make_shared<const Holder<T>>(std::move(op))) {}  // NOLINT(google-explicit-constructor)

  template <Operator T>
  const T* as() const {
    return type() == typeid(T) ? &static_cast<const Holder<T>&>(*self_).op : nullptr;
  }
  template <Operator... T>
  bool is() const {
    return ((type() == typeid(T)) || ...);
  }

  const std::type_info& type() const { return is_deferred_ ? typeid(void) : self_->type(); }
  std::string_view name() const { return self_->name(); }
  std::vector<Attribute> attributes() const { return self_->attributes(); }
  /// The types of the outputs, and their contents where those are sizes.
  std::vector<Fact> infer(const Operands& in) const;
  /// For each input, whether its elements decide the sizes of the outputs.
  std::vector<bool> deciding_inputs(const Operands& in) const;
  Dim multiply_adds(const Operands& in, const Type& output) const { return self_->multiply_adds(in, output); }

  /// A node that reads or writes anything but tensors of known rank is deferred: `is` and `as` say no to everything,
  /// so that no pass touches it.
  bool is_deferred() const { return is_deferred_; }
  Op deferred(bool is_deferred = true) const;
  Op revealed() const { return deferred(false); }

  bool reshapes() const { return !is_deferred_ && self_->reshapes(); }
  /// Whether the output is a selection of the first input's elements, as for a reshape, a transpose or a slice.
  bool is_view() const { return !is_deferred_ && self_->is_view(); }
  /// Where the output lies in the first input's buffer, if it can stay there.
  std::optional<Layout> view(const Layout& input, const Operands& in, const Shape& output) const;

  bool can_evaluate() const { return !is_deferred_ && (self_->has_evaluate() || is_view()); }
  /// Whether only its work reveals the sizes of its outputs.
  bool produces() const { return self_->produces(); }
  /// Whether constant inputs give constant outputs.
  bool can_fold() const { return (can_evaluate() || produces()) && !self_->is_random() && !self_->takes_any_type(); }
  void evaluate(Tensors in, Tensors out) const;
  /// Infers the outputs, allocates them and evaluates.
  std::vector<Tensor> evaluate(Tensors in) const;

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual const std::type_info& type() const = 0;
    virtual std::string_view name() const = 0;
    virtual std::vector<Attribute> attributes() const = 0;
    virtual std::vector<Type> infer(const Operands& in) const = 0;
    virtual std::optional<Dims> contents(const Operands& in) const = 0;
    virtual Dim multiply_adds(const Operands& in, const Type& output) const = 0;
    virtual bool reshapes() const = 0;
    virtual bool is_view() const = 0;
    virtual Layout view(const Layout& input, const Operands& in) const = 0;
    virtual bool has_evaluate() const = 0;
    virtual void evaluate(Tensors in, Tensors out) const = 0;
    virtual std::vector<Tensor> produce(Tensors in) const = 0;
    virtual bool produces() const = 0;
    virtual bool is_random() const = 0;
    virtual bool takes_any_type() const = 0;
  };

  struct AttributeCollector {
    std::vector<Attribute> attributes;
    void operator()(std::string_view name, const auto& field) { attributes.push_back({std::string(name), field}); }
    template <class Field>
    void operator()(std::string_view name, const std::optional<Field>& field) {
      if (field) (*this)(name, *field);
    }
  };

  template <class T>
  struct Holder final : Interface {
    T op;

    explicit Holder(T held) : op(std::move(held)) {}
    const std::type_info& type() const override { return typeid(T); }
    std::string_view name() const override { return T::name; }
    std::vector<Attribute> attributes() const override {
      AttributeCollector collector;
      if constexpr (requires(T copy) { copy.fields(collector); }) T(op).fields(collector);
      return collector.attributes;
    }
    std::vector<Type> infer(const Operands& in) const override { return {op.infer(in)}; }
    std::optional<Dims> contents(const Operands& in) const override {
      if constexpr (requires { &T::contents; }) return op.contents(in);
      return std::nullopt;
    }
    Dim multiply_adds(const Operands& in, const Type& output) const override {
      if constexpr (requires { &T::multiply_adds; }) return op.multiply_adds(in, output);
      return 0;
    }
    bool reshapes() const override {
      return requires { T::reshapes; };
    }
    bool is_view() const override {
      return reshapes() || requires { &T::view; };
    }
    Layout view(const Layout& input, const Operands& in) const override {
      if constexpr (requires { &T::view; }) return op.view(input, in);
      return input;
    }
    bool has_evaluate() const override {
      return requires { &T::evaluate; };
    }
    void evaluate(Tensors in, Tensors out) const override {
      if constexpr (requires { &T::evaluate; }) op.evaluate(in, out);
    }
    std::vector<Tensor> produce(Tensors in) const override {
      if constexpr (requires { &T::produce; }) return op.produce(in);
      return {};
    }
    bool produces() const override {
      return requires { &T::produce; };
    }
    bool is_random() const override {
      return requires { T::is_random; };
    }
    bool takes_any_type() const override {
      return requires { T::takes_any_type; };
    }
  };

  std::vector<Type> infer_types(const Operands& in, std::vector<bool>* asked) const;

  std::shared_ptr<const Interface> self_;
  bool is_deferred_ = false;
};

}  // namespace qfuse
