#pragma once

// Include this before any of Highway's headers. It picks the targets that each vector source is compiled for.
// VNNI needs none of its own: it is one line of assembly inside the AVX2 and AVX-512 targets (see dot-inl.hpp).
#define HWY_DISABLED_TARGETS                                                                                  \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | HWY_NEON | \
   HWY_NEON_BF16)

#include <hwy/detect_targets.h>

#include "base/cpu.hpp"

namespace qfuse::kernels {

constexpr bool has_vnni(Isa isa) { return isa == Isa::avxvnni || isa == Isa::avx512vnni || isa == Isa::amx; }

}  // namespace qfuse::kernels

/// The copy of a per-target function that runs on `isa`.
#if HWY_ARCH_X86
#define QFUSE_FOR_ISA(isa, function)                \
  ((isa) >= Isa::avx512 ? HWY_CHOOSE_AVX3(function) \
   : (isa) >= Isa::avx2 ? HWY_CHOOSE_AVX2(function) \
                        : &HWY_STATIC_DISPATCH(function))
#else
#define QFUSE_FOR_ISA(isa, function) (static_cast<void>(isa), &HWY_STATIC_DISPATCH(function))
#endif
