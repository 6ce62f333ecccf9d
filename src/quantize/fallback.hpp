#pragma once

#include "quantize/sensitivity.hpp"

namespace qfuse {

/// Chooses the layers that go back to float: first those that buy the most error for their time.
///
/// The noise of different layers adds up, so each layer's share of a probe's measured error predicts what its return
/// will gain. The guard then has the last word.
class Fallback {
 public:
  /// It changes the selection's layers, and refers to them.
  Fallback(Selection& selection, std::vector<Sensitivity> sensitivities, std::vector<Cost> costs);

  /// Starts anew from what the guard measured for the selection as it is.
  void observe(std::span<const Deviation> deviations, double tolerance);
  /// Returns the layers that buy much for little time, up to a tenth of the multiply-adds. Says whether there were any.
  bool take_bargains();
  /// Takes layers into INT8 again, the slowest first, while the limits should still hold. Says whether there were any.
  bool undo_excess();
  /// Returns layers until the limits should hold.
  void meet_limits();
  /// Returns layers until the noise should be half of what it is.
  void halve_noise();

  /// Whether its share of the INT8 layers' errors is well above its share of their multiply-adds.
  bool is_noisy_for_its_size(size_t layer) const;
  /// For each layer, the worst probe's load under the default limits when only that layer is rounded.
  const std::vector<std::optional<double>>& errors() const { return errors_; }

 private:
  /// For each probe, a part of its error.
  using Parts = std::vector<double>;

  using Filter = std::function<bool(const Cost& cost, double gain)>;

  /// Each layer's part of what the INT8 layers together do to a probe.
  std::vector<double> shares_of(size_t probe, double (*power_of)(const Deviation&)) const;
  /// The INT8 layer that removes the most of the weighted errors for its time. No more than `wanted` of each counts.
  std::optional<size_t> best_buy(const Parts& weights, const Parts& wanted, const Filter& allows = {}) const;
  void give_back(size_t layer, const std::string& reason);
  /// Returns layers until no more than this should be left of each probe's error.
  void reach(const Parts& goals, const std::string& reason);

  std::vector<Multiplication>& layers_;
  std::vector<Sensitivity> sensitivities_;
  std::vector<Cost> costs_;
  std::vector<std::optional<double>> errors_;
  std::vector<Parts> shares_;
  /// As last measured.
  Parts loads_;
  /// What should be left of that by now.
  Parts left_;
  int64_t attempts_ = 0;
};

}  // namespace qfuse
