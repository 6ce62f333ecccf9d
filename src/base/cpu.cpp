#include "base/cpu.hpp"

#include <hwy/targets.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>
#include <thread>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace qfuse {
namespace {

// In the order of Isa.
constexpr auto isa_names =
    std::to_array<std::string_view>({"baseline", "avx2", "avxvnni", "avx512", "avx512vnni", "amx", "neon"});

constexpr int64_t no_quota = std::numeric_limits<int>::max();

/// Reads "QUOTA PERIOD" from cgroup v2's file, or from v1's two. "max" and -1 mean no quota.
int64_t quota_in(const std::filesystem::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : no_quota;
}

/// The tightest quota on the way from each of our groups up to its root.
int64_t cgroup_cores() {
  int64_t cores = no_quota;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    std::filesystem::path group = std::filesystem::path("/sys/fs/cgroup") / controllers;
    cores = std::min(cores, quota_in(group));
    for (const auto& part : std::filesystem::path(path).relative_path())
      cores = std::min(cores, quota_in(group /= part));
  }
  return cores;
}

}  // namespace

std::string_view to_string(Isa isa) { return isa_names[static_cast<size_t>(isa)]; }

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::baseline};
#ifdef __x86_64__
  // Highway checks that the system saves the registers. It has no targets for VNNI alone, or for AMX.
  const int64_t targets = hwy::SupportedTargets();
  std::array<std::array<unsigned, 4>, 2> leaf7{};
  for (unsigned sub = 0; auto& [eax, ebx, ecx, edx] : leaf7) __get_cpuid_count(7, sub++, &eax, &ebx, &ecx, &edx);
  if ((targets & HWY_AVX2) != 0) {
    isas.push_back(Isa::avx2);
    if ((leaf7[1][0] & bit_AVXVNNI) != 0) isas.push_back(Isa::avxvnni);
  }
  if ((targets & HWY_AVX3) != 0) {
    isas.push_back(Isa::avx512);
    if ((leaf7[0][2] & bit_AVX512VNNI) != 0) isas.push_back(Isa::avx512vnni);
    if (isas.back() == Isa::avx512vnni && (leaf7[0][3] & (1U << 25)) != 0) isas.push_back(Isa::amx);
  }
#elif defined(__aarch64__)
  isas.push_back(Isa::neon);
#endif
  return isas;
}

Isa active_isa() {
  static const Isa active = [] {
    std::vector<Isa> isas = supported_isas();
    const char* cap = std::getenv("QFUSE_ISA");
    if (cap == nullptr || *cap == '\0') return isas.back();
    const auto* name = std::ranges::find(isa_names, cap);
    require(name != isa_names.end(), "QFUSE_ISA is '{}', which is none of {}", cap, join(isa_names));
    std::erase_if(isas, [&](Isa isa) { return static_cast<int64_t>(isa) > name - isa_names.begin(); });
    return isas.back();
  }();
  return active;
}

int usable_cores() {
  cpu_set_t mask;
  const int64_t allowed =
      sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : std::thread::hardware_concurrency();
  return static_cast<int>(std::max<int64_t>(1, std::min(allowed, cgroup_cores())));
}

}  // namespace qfuse
