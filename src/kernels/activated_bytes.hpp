#pragma once

#include "kernels/epilogue.hpp"

namespace qfuse::kernels {

/// For an activation, then [affine] [slope] [add a uint8 addend] [clamp] and a store as uint8: two short loops,
/// where the shared function makes a pass for each stage. Null for any other epilogue, and for channels that fit one
/// vector. It takes plain int32 sums, in rows that are padded to two vectors.
FinishBlock activated_bytes_for(const Epilogue& epilogue, Isa isa);

}  // namespace qfuse::kernels
