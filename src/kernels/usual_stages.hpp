#pragma once

#include <span>
#include <utility>

#include "base/epilogue.hpp"

// The lists of stages that have a loop of their own.
namespace qfuse::kernels {

/// Drops the first stage and returns it, if it is of this kind.
inline const Stage* take_stage(std::span<const Stage>& stages, Stage::Kind kind) {
  return !stages.empty() && stages[0].kind == kind ? std::exchange(stages, stages.subspan(1)).data() : nullptr;
}

/// The stages behind a layer's activation. Each may be missing.
struct Tail {
  const Stage* affine;
  const Stage* slope;
  const Stage* add;
  const Stage* clamp;
  bool is_all;

  explicit Tail(std::span<const Stage> stages)
      : affine(take_stage(stages, Stage::Kind::affine)),
        slope(take_stage(stages, Stage::Kind::slope)),
        add(take_stage(stages, Stage::Kind::add)),
        clamp(take_stage(stages, Stage::Kind::clamp)),
        is_all(stages.empty()) {}
};

/// Those between floats and their bytes: a gate, a ReLU, and channel scales. Each may be missing.
struct BeforeQuantizing {
  const Stage* multiply;
  const Stage* clamp;
  const Stage* slope;
  bool is_all;

  explicit BeforeQuantizing(std::span<const Stage> stages)
      : multiply(take_stage(stages, Stage::Kind::multiply)),
        clamp(take_stage(stages, Stage::Kind::clamp)),
        slope(take_stage(stages, Stage::Kind::slope)),
        is_all(stages.empty()) {}
};

}  // namespace qfuse::kernels
