// Device maths on a CPU, from libm. The fast intrinsics are the accurate functions.
#pragma once

#define HIPGRAPHS_UNARY(name)                            \
  extern "C" double name(double) noexcept;               \
  extern "C" float name##f(float) noexcept;              \
  inline float name(float x) { return name##f(x); }      \
  template <class Integer, class = decltype(Integer() % 1)> double name(Integer x) { return name(double(x)); }
#define HIPGRAPHS_BINARY(name)                                    \
  extern "C" double name(double, double) noexcept;                \
  extern "C" float name##f(float, float) noexcept;                \
  inline float name(float x, float y) { return name##f(x, y); }   \
  template <class X, class Y, class = decltype(double(X()) + double(Y()))> double name(X x, Y y) { \
    return name(double(x), double(y));                            \
  }

HIPGRAPHS_UNARY(sqrt) HIPGRAPHS_UNARY(cbrt) HIPGRAPHS_UNARY(fabs)
HIPGRAPHS_UNARY(exp) HIPGRAPHS_UNARY(exp2) HIPGRAPHS_UNARY(exp10) HIPGRAPHS_UNARY(expm1)
HIPGRAPHS_UNARY(log) HIPGRAPHS_UNARY(log2) HIPGRAPHS_UNARY(log10) HIPGRAPHS_UNARY(log1p)
HIPGRAPHS_UNARY(sin) HIPGRAPHS_UNARY(cos) HIPGRAPHS_UNARY(tan)
HIPGRAPHS_UNARY(asin) HIPGRAPHS_UNARY(acos) HIPGRAPHS_UNARY(atan)
HIPGRAPHS_UNARY(sinh) HIPGRAPHS_UNARY(cosh) HIPGRAPHS_UNARY(tanh)
HIPGRAPHS_UNARY(asinh) HIPGRAPHS_UNARY(acosh) HIPGRAPHS_UNARY(atanh)
HIPGRAPHS_UNARY(erf) HIPGRAPHS_UNARY(erfc) HIPGRAPHS_UNARY(tgamma) HIPGRAPHS_UNARY(lgamma)
HIPGRAPHS_UNARY(floor) HIPGRAPHS_UNARY(ceil) HIPGRAPHS_UNARY(trunc) HIPGRAPHS_UNARY(round)
HIPGRAPHS_UNARY(rint) HIPGRAPHS_UNARY(nearbyint)
HIPGRAPHS_BINARY(pow) HIPGRAPHS_BINARY(atan2) HIPGRAPHS_BINARY(hypot) HIPGRAPHS_BINARY(fmod)
HIPGRAPHS_BINARY(remainder) HIPGRAPHS_BINARY(fmin) HIPGRAPHS_BINARY(fmax) HIPGRAPHS_BINARY(fdim)
HIPGRAPHS_BINARY(copysign) HIPGRAPHS_BINARY(nextafter)
inline float pow(float x, int y) { return powf(x, y); }

// The rest come once for double, and once for float with the suffix f.
#define HIPGRAPHS_REAL(Real, f)                                                                 \
  extern "C" Real fma##f(Real, Real, Real) noexcept;                                            \
  extern "C" Real ldexp##f(Real, int) noexcept;                                                 \
  extern "C" Real frexp##f(Real, int*) noexcept;                                                \
  extern "C" Real modf##f(Real, Real*) noexcept;                                                \
  extern "C" long lrint##f(Real) noexcept;                                                      \
  extern "C" long lround##f(Real) noexcept;                                                     \
  extern "C" long long llrint##f(Real) noexcept;                                                \
  extern "C" long long llround##f(Real) noexcept;                                               \
  extern "C" void sincos##f(Real, Real*, Real*) noexcept;                                       \
  inline Real rsqrt##f(Real x) { return 1 / sqrt(x); }                                          \
  inline Real normcdf##f(Real x) { return erfc(x * -0.70710678118654752440) / 2; }              \
  inline Real abs(Real x) { return fabs(x); }                                                   \
  inline Real min(Real x, Real y) { return fmin(x, y); }                                        \
  inline Real max(Real x, Real y) { return fmax(x, y); }                                        \
  inline bool isnan(Real x) { return __builtin_isnan(x); }                                      \
  inline bool isinf(Real x) { return __builtin_isinf(x); }                                      \
  inline bool isfinite(Real x) { return __builtin_isfinite(x); }                                \
  inline bool signbit(Real x) { return __builtin_signbit(x); }
HIPGRAPHS_REAL(double, )
HIPGRAPHS_REAL(float, f)
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }
inline float rsqrt(float x) { return rsqrtf(x); }

#define HIPGRAPHS_ORDER(Result, X, Y)                                           \
  inline Result min(X x, Y y) { return (Result)x < (Result)y ? x : y; }         \
  inline Result max(X x, Y y) { return (Result)x > (Result)y ? x : y; }
#define HIPGRAPHS_INTEGER_MATH(Type)                                            \
  HIPGRAPHS_ORDER(Type, Type, Type)                                             \
  HIPGRAPHS_ORDER(unsigned Type, unsigned Type, unsigned Type)                  \
  HIPGRAPHS_ORDER(unsigned Type, Type, unsigned Type)                           \
  HIPGRAPHS_ORDER(unsigned Type, unsigned Type, Type)                           \
  inline Type abs(Type x) { return x < 0 ? -x : x; }
HIPGRAPHS_INTEGER_MATH(int) HIPGRAPHS_INTEGER_MATH(long) HIPGRAPHS_INTEGER_MATH(long long)
inline double min(float x, double y) { return fmin(x, y); }
inline double min(double x, float y) { return fmin(x, y); }
inline double max(float x, double y) { return fmax(x, y); }
inline double max(double x, float y) { return fmax(x, y); }
inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }

inline float __expf(float x) { return expf(x); }
inline float __exp10f(float x) { return exp10f(x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __log10f(float x) { return log10f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanf(float x) { return tanf(x); }
inline void __sincosf(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline float __powf(float x, float y) { return powf(x, y); }
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __frsqrt_rn(float x) { return rsqrt(double(x)); }
inline float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

#define HIPGRAPHS_ROUNDED(Real, letter)                                \
  inline Real __##letter##add_rn(Real x, Real y) { return x + y; }     \
  inline Real __##letter##sub_rn(Real x, Real y) { return x - y; }     \
  inline Real __##letter##mul_rn(Real x, Real y) { return x * y; }     \
  inline Real __##letter##div_rn(Real x, Real y) { return x / y; }     \
  inline Real __##letter##rcp_rn(Real x) { return 1 / x; }             \
  inline Real __##letter##sqrt_rn(Real x) { return sqrt(x); }
HIPGRAPHS_ROUNDED(float, f)
HIPGRAPHS_ROUNDED(double, d)

// As on a GPU, these saturate, and NaN gives 0.
inline int __float2int_rz(float x) { return x != x ? 0 : int(fmin(fmax(x, -2147483648.0), 2147483647.0)); }
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline int __float2int_rd(float x) { return __float2int_rz(floorf(x)); }
inline int __float2int_ru(float x) { return __float2int_rz(ceilf(x)); }
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }

#define HIPGRAPHS_BIT_CAST(name, To, From) \
  inline To name(From x) { return hipgraphs::load<To>(reinterpret_cast<const char*>(&x)); }
HIPGRAPHS_BIT_CAST(__float_as_int, int, float)
HIPGRAPHS_BIT_CAST(__float_as_uint, unsigned, float)
HIPGRAPHS_BIT_CAST(__int_as_float, float, int)
HIPGRAPHS_BIT_CAST(__uint_as_float, float, unsigned)
HIPGRAPHS_BIT_CAST(__double_as_longlong, long long, double)
HIPGRAPHS_BIT_CAST(__longlong_as_double, double, long long)

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __mulhi(int x, int y) { return (long long)x * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return (unsigned __int128)x * y >> 64; }
inline unsigned __brev(unsigned x) {
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}
