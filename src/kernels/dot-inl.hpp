// The dot products: all that differs between instruction sets in the INT8 kernels.
#if defined(QFUSE_KERNELS_DOT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_KERNELS_DOT_INL
#undef QFUSE_KERNELS_DOT_INL
#else
#define QFUSE_KERNELS_DOT_INL
#endif

#include <cstring>

#include "kernels/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace qfuse::kernels::HWY_NAMESPACE {

// A quad is four unsigned activations, or four signed weights, in one 32-bit lane. `dot` adds to each lane of `sum`
// the products of `quads` such vectors of each. A tile is `rows(vectors)` pixels by up to `max_vectors` vectors of
// channels, which is what the registers hold. `native` says that one instruction does it.

HWY_INLINE I32 splat_quad(const uint8_t* from) {
  int32_t quad = 0;
  std::memcpy(&quad, from, sizeof quad);
  return hn::Set(i32, quad);
}

struct PortableDot {
  static constexpr bool native = false;
  static constexpr int quads = 1;
  static constexpr int max_vectors = 2;
  static constexpr int rows(int /*vectors*/) { return 4; }

  static HWY_INLINE I32 dot(I32 sum, const I32* x, const I32* w) {
    return hn::SumOfMulQuadAccumulate(i32, hn::BitCast(u8, x[0]), hn::BitCast(i8, w[0]), sum);
  }
};

/// For two operands that both arrive at run time: a quad is two signed words of each, which are exact as they come.
struct WordDot {
  static constexpr bool only_keeps_sums = true;
  static constexpr int quads = 1;
  static constexpr int max_vectors = lanes == 16 ? 4 : 2;
  static constexpr int rows(int /*vectors*/) { return lanes == 4 ? 4 : 6; }

  static HWY_INLINE I32 dot(I32 sum, const I32* x, const I32* w) { return pinned(hn::Add(sum, product(x[0], w[0]))); }
  /// Two multiplications in a row share out better over a core's pipes than alternating ones.
  static HWY_INLINE void dot_two(I32* sums, I32 x, const I32* w) {
    I32 products[] = {product(x, w[0]), product(x, w[1])};
#if HWY_TARGET == HWY_AVX2
    asm("" : "+x"(products[0].raw), "+x"(products[1].raw));
#endif
    for (int v = 0; v < 2; ++v) sums[v] = pinned(hn::Add(sums[v], products[v]));
  }

 private:
  static HWY_INLINE I32 product(I32 x, I32 w) {
    return hn::WidenMulPairwiseAdd(i32, hn::BitCast(i16, x), hn::BitCast(i16, w));
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2

struct VnniWordDot : WordDot {
  static HWY_INLINE I32 dot(I32 sum, const I32* x, const I32* w) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(x[0].raw), "x"(w[0].raw));
#else
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(x[0].raw), "v"(w[0].raw));
#endif
    return sum;
  }
  static HWY_INLINE void dot_two(I32* sums, I32 x, const I32* w) {
    for (int v = 0; v < 2; ++v) sums[v] = dot(sums[v], &x, w + v);
  }
};

struct VnniDot {
  static constexpr bool native = true;
  static constexpr int quads = 1;
  static constexpr int max_vectors = lanes == 16 ? 4 : 2;
  static constexpr int rows(int vectors) { return vectors * 2 <= max_vectors ? 8 : 6; }

  static HWY_INLINE I32 dot(I32 sum, const I32* x, const I32* w) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(x[0].raw), "x"(w[0].raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(x[0].raw), "v"(w[0].raw));
#endif
    return sum;
  }
};

/// Without VNNI: adds four products in 16 bits before widening them, which saves one multiplication in
/// four. It is exact only for quads that the packer has matched (see quad_pairing.hpp).
struct PairedDot {
  static constexpr bool native = false;
  static constexpr int quads = 2;
  static constexpr int max_vectors = 2;
  static constexpr int rows(int vectors) { return vectors == 1 || lanes == 16 ? 8 : 4; }

  static HWY_INLINE I32 dot(I32 sum, const I32* x, const I32* w) {
    const I16 first = hn::SatWidenMulPairwiseAdd(i16, hn::BitCast(u8, x[0]), hn::BitCast(i8, w[0]));
    const I16 second = hn::SatWidenMulPairwiseAdd(i16, hn::BitCast(u8, x[1]), hn::BitCast(i8, w[1]));
    return add_words(sum, first, second);
  }

#if HWY_TARGET == HWY_AVX2
  /// A full tile needs seventeen registers. Left alone, the compiler spills sums; this reads one weight from memory.
  static HWY_INLINE I32 dot_sparing(I32 sum, const I32* x, I32 first_weights, const int32_t* second_weights) {
    const I16 first = hn::SatWidenMulPairwiseAdd(i16, hn::BitCast(u8, x[0]), hn::BitCast(i8, first_weights));
    I16 second;
    asm("vpmaddubsw %2, %1, %0"
        : "=x"(second.raw)
        : "x"(x[1].raw), "m"(*reinterpret_cast<const __m256i*>(second_weights)));
    return add_words(sum, first, second);
  }
#endif

 private:
  static HWY_INLINE I32 add_words(I32 sum, I16 first, I16 second) {
    return pinned(hn::Add(sum, hn::WidenMulPairwiseAdd(i32, hn::Add(first, second), hn::Set(i16, 1))));
  }
};

/// Calls `work` with the dot product of this target for `isa`.
template <class Work>
auto with_dot(Isa isa, const Work& work) {
  return has_vnni(isa) ? work(VnniDot{}) : work(PairedDot{});
}

template <class Work>
auto with_word_dot(Isa isa, const Work& work) {
  return has_vnni(isa) ? work(VnniWordDot{}) : work(WordDot{});
}

#else

template <class Work>
auto with_dot(Isa /*isa*/, const Work& work) {
  return work(PortableDot{});
}

template <class Work>
auto with_word_dot(Isa /*isa*/, const Work& work) {
  return work(WordDot{});
}

#endif

}  // namespace qfuse::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
