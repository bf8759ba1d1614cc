// __half and bfloat16: the vendor's own where its compiler has them, and otherwise done in software.
#pragma once

#ifdef HIPGRAPHS_CUDA_HEADERS
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#else

namespace hipgraphs {

// A 16-bit IEEE format with `fraction` stored bits. Every operation is done wider, then rounded to even.
template <int fraction> struct Float16 {
  static constexpr int bias = (1 << (14 - fraction)) - 1;
  static constexpr unsigned infinity = 0x7fffu >> fraction << fraction;
  unsigned short bits;

  Float16() = default;
  __device__ Float16(double value) {
    const unsigned long long wide = __double_as_longlong(value);
    const unsigned long long significand = (wide & ((1ull << 52) - 1)) | 1ull << 52;
    const int exponent = int(wide >> 52 & 0x7ff) - 1023 + bias;
    const int dropped = 52 - fraction + (exponent < 1 ? 1 - exponent : 0);
    unsigned long long magnitude = 0;
    if (dropped <= 53) {
      magnitude = (significand + (1ull << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
      magnitude += (unsigned long long)(exponent < 1 ? 0 : exponent - 1) << fraction;
    }
    bits = value != value ? 0x7fff : (wide >> 48 & 0x8000) | (magnitude < infinity ? magnitude : infinity);
  }

  __device__ operator float() const {
    const unsigned magnitude = bits & 0x7fffu, widened = magnitude << (23 - fraction);
    const float rebias = __uint_as_float(unsigned(254 - bias) << 23);
    const float value = magnitude >= infinity ? __uint_as_float(widened | 0x7f800000u) : __uint_as_float(widened) * rebias;
    return bits & 0x8000 ? -value : value;
  }

  __device__ Float16 operator-() const { return -float(*this); }
  __device__ Float16& operator+=(Float16 other) { return *this = *this + other; }
  __device__ Float16& operator-=(Float16 other) { return *this = *this - other; }
  __device__ Float16& operator*=(Float16 other) { return *this = *this * other; }
  __device__ Float16& operator/=(Float16 other) { return *this = *this / other; }
};

#define HIPGRAPHS_FLOAT16_OPERATOR(sign)                                                                   \
  template <int fraction> __device__ Float16<fraction> operator sign(Float16<fraction> a, Float16<fraction> b) { \
    return float(a) sign float(b);                                                                         \
  }
HIPGRAPHS_FLOAT16_OPERATOR(+) HIPGRAPHS_FLOAT16_OPERATOR(-) HIPGRAPHS_FLOAT16_OPERATOR(*) HIPGRAPHS_FLOAT16_OPERATOR(/)

}  // namespace hipgraphs

#define HIPGRAPHS_FLOAT16_FUNCTIONS(Type, name)                                                   \
  __device__ inline Type __float2##name(float value) { return value; }                            \
  __device__ inline Type __float2##name##_rn(float value) { return value; }                       \
  __device__ inline Type __int2##name##_rn(int value) { return value; }                           \
  __device__ inline float __##name##2float(Type value) { return value; }                          \
  __device__ inline unsigned short __##name##_as_ushort(Type value) { return value.bits; }        \
  __device__ inline Type __ushort_as_##name(unsigned short bits) { Type value; value.bits = bits; return value; } \
  __device__ inline Type __hadd(Type a, Type b) { return a + b; }                                 \
  __device__ inline Type __hsub(Type a, Type b) { return a - b; }                                 \
  __device__ inline Type __hmul(Type a, Type b) { return a * b; }                                 \
  __device__ inline Type __hdiv(Type a, Type b) { return a / b; }                                 \
  __device__ inline Type __hfma(Type a, Type b, Type c) { return double(a) * double(b) + double(c); } \
  __device__ inline Type __hneg(Type a) { return -a; }                                            \
  __device__ inline Type __habs(Type a) { return fabsf(a); }                                      \
  __device__ inline Type __hmax(Type a, Type b) { return fmaxf(a, b); }                           \
  __device__ inline Type __hmin(Type a, Type b) { return fminf(a, b); }                           \
  __device__ inline bool __heq(Type a, Type b) { return a == b; }                                 \
  __device__ inline bool __hlt(Type a, Type b) { return a < b; }                                  \
  __device__ inline bool __hgt(Type a, Type b) { return a > b; }

typedef hipgraphs::Float16<7> __nv_bfloat16, nv_bfloat16;
HIPGRAPHS_FLOAT16_FUNCTIONS(__nv_bfloat16, bfloat16)

#ifndef __HIPCC_RTC__
typedef hipgraphs::Float16<10> __half, half;
HIPGRAPHS_FLOAT16_FUNCTIONS(__half, half)

struct alignas(4) __half2 { __half x, y; };
typedef __half2 half2;
__device__ inline __half2 __halves2half2(__half x, __half y) { return {x, y}; }
__device__ inline __half2 __floats2half2_rn(float x, float y) { return {x, y}; }
__device__ inline __half2 __float2half2_rn(float value) { return {value, value}; }
__device__ inline __half2 __float22half2_rn(float2 value) { return {value.x, value.y}; }
__device__ inline float2 __half22float2(__half2 value) { return make_float2(value.x, value.y); }
__device__ inline float __low2float(__half2 value) { return value.x; }
__device__ inline float __high2float(__half2 value) { return value.y; }
__device__ inline __half2 __hadd2(__half2 a, __half2 b) { return {a.x + b.x, a.y + b.y}; }
__device__ inline __half2 __hsub2(__half2 a, __half2 b) { return {a.x - b.x, a.y - b.y}; }
__device__ inline __half2 __hmul2(__half2 a, __half2 b) { return {a.x * b.x, a.y * b.y}; }
__device__ inline __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
#endif
#endif

typedef __nv_bfloat16 __hip_bfloat16;
