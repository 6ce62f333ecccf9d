#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace qfuse {

/// The instruction sets that we have kernels for, slowest first on each architecture.
enum class Isa : uint8_t { baseline, avx2, avxvnni, avx512, avx512vnni, amx, neon };

/// The name that QFUSE_ISA takes.
std::string_view to_string(Isa isa);

/// What this CPU can run, slowest first.
std::vector<Isa> supported_isas();

/// The best supported one under the cap that QFUSE_ISA sets.
Isa active_isa();

/// The cores that the affinity mask and the cgroup quota leave to this process.
int usable_cores();

}  // namespace qfuse
