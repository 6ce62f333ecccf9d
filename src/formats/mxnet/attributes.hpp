#pragma once

#include <optional>
#include <set>

#include "base/tensor.hpp"
#include "formats/mxnet/symbol.hpp"

namespace qfuse::mxnet {

/// A tuple that may hold None, such as a slice's bounds.
using Bounds = std::vector<std::optional<int64_t>>;

/// A node's settings, which remember whether they were read: one that never is must not pass in silence.
/// T is bool, int64_t, float, double, std::string, DType, Shape, std::vector<float> or Bounds.
class Attributes {
 public:
  explicit Attributes(const AttributeTexts& texts) : texts_(texts) {}

  /// Nothing if it is absent, None or an empty tuple.
  template <class T>
  std::optional<T> find(std::string_view name);
  /// Refuses a missing one.
  template <class T>
  T get(std::string_view name) {
    std::optional<T> value = find<T>(name);
    require(value.has_value(), "the attribute {} is missing", name);
    return *std::move(value);
  }
  template <class T>
  T get(std::string_view name, std::type_identity_t<T> otherwise) {
    return find<T>(name).value_or(std::move(otherwise));
  }
  bool flag(std::string_view name, bool otherwise = false) { return get<bool>(name, otherwise); }
  /// One of `allowed`, of which the first is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> allowed);

  /// Whether the file has it at all, even as None. This does not count as reading it.
  bool has(std::string_view name) const { return texts_.contains(name); }
  /// For those that cannot change the result.
  void ignore(std::initializer_list<std::string_view> names);
  /// All that have not been read, which then count as read: for handing on to another operator.
  AttributeTexts take_unread();
  /// Refuses those that have not been read, but for notes and settings for training or for other devices.
  void require_all_read();

 private:
  const AttributeTexts& texts_;
  std::set<std::string, std::less<>> read_;
};

}  // namespace qfuse::mxnet
