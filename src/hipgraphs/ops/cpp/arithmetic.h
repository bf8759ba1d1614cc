// NumPy's arithmetic, where C++'s differs or is undefined. Each function has the name of its ufunc.
namespace ops {

#define OPS_FUNCTION __device__ __forceinline__
#define OPS_GENERIC template <class Type> OPS_FUNCTION Type

// Integers are widened to unsigned, so that overflow wraps.
OPS_GENERIC add(Type a, Type b) { return Type(uint64_t(a) + uint64_t(b)); }
OPS_GENERIC subtract(Type a, Type b) { return Type(uint64_t(a) - uint64_t(b)); }
OPS_GENERIC multiply(Type a, Type b) { return Type(uint64_t(a) * uint64_t(b)); }
OPS_GENERIC negative(Type a) { return subtract(Type(0), a); }
OPS_GENERIC absolute(Type a) { return a < Type(0) ? negative(a) : a; }
OPS_GENERIC invert(Type a) { return Type(~a); }
OPS_FUNCTION bool invert(bool a) { return !a; }
OPS_GENERIC maximum(Type a, Type b) { return a > b || a != a ? a : b; }
OPS_GENERIC minimum(Type a, Type b) { return a < b || a != a ? a : b; }
OPS_GENERIC left_shift(Type a, Type b) { return uint64_t(b) < 8 * sizeof(Type) ? Type(uint64_t(a) << b) : Type(0); }
OPS_GENERIC right_shift(Type a, Type b) { return Type(uint64_t(b) < 8 * sizeof(Type) ? a >> b : a < Type(0) ? -1 : 0); }

template <class Type> OPS_FUNCTION bool is_minus_one(Type a) { return a < Type(0) && a == Type(-1); }
template <class Type> OPS_FUNCTION bool rounded_up(Type rest, Type b) { return rest != 0 && (rest < 0) != (b < 0); }

OPS_GENERIC floor_divide(Type a, Type b) {
  return b == 0 ? Type(0) : is_minus_one(b) ? negative(a) : Type(a / b - rounded_up(Type(a % b), b));
}

OPS_GENERIC remainder(Type a, Type b) {
  if (b == 0 || is_minus_one(b)) return 0;
  const Type rest = a % b;
  return rounded_up(rest, b) ? Type(rest + b) : rest;
}

OPS_GENERIC power(Type a, Type b) {
  if (b < Type(0) && a != 1 && !is_minus_one(a)) return 0;
  Type result = 1;
  for (uint64_t bits = b; bits; bits >>= 1, a = multiply(a, a))
    if (bits & 1) result = multiply(result, a);
  return result;
}

// The sign of a - b, for the one pair of types that no third can hold.
OPS_FUNCTION int order(int64_t a, uint64_t b) { return a < 0 || uint64_t(a) < b ? -1 : uint64_t(a) > b; }
OPS_FUNCTION int order(uint64_t a, int64_t b) { return -order(b, a); }

// Each compiler needs its own way to be kept from fusing a product into the next sum, which would skip a rounding.
#if defined(HIPGRAPHS_CPU)
#define OPS_PRODUCT(Real, intrinsic) const volatile Real product = a * b; return product;
#elif defined(__HIPCC_RTC__)
#define OPS_PRODUCT(Real, intrinsic) _Pragma("clang fp contract(off)") return a * b;
#else
#define OPS_PRODUCT(Real, intrinsic) return intrinsic(a, b);
#endif

#define OPS_REAL(Real, intrinsic)                                                         \
  OPS_FUNCTION Real add(Real a, Real b) { return a + b; }                                 \
  OPS_FUNCTION Real subtract(Real a, Real b) { return a - b; }                            \
  OPS_FUNCTION Real multiply(Real a, Real b) { OPS_PRODUCT(Real, intrinsic) }             \
  OPS_FUNCTION Real negative(Real a) { return -a; }                                       \
  OPS_FUNCTION Real absolute(Real a) { return ::fabs(a); }                                \
  OPS_FUNCTION Real power(Real a, Real b) { return b == 2 ? multiply(a, a) : ::pow(a, b); } \
  OPS_FUNCTION Real remainder(Real a, Real b) {                                           \
    const Real rest = ::fmod(a, b);                                                       \
    return rest == 0 ? ::copysign(rest, b) : rounded_up(rest, b) ? rest + b : rest;       \
  }                                                                                       \
  OPS_FUNCTION Real floor_divide(Real a, Real b) {                                        \
    if (b == 0) return a / b;                                                             \
    const Real rest = ::fmod(a, b), near = (a - rest) / b - Real(rounded_up(rest, b));    \
    if (near == 0) return ::copysign(near, a / b);                                        \
    return ::floor(near) + Real(near - ::floor(near) > Real(0.5));                        \
  }
OPS_REAL(float, __fmul_rn)
OPS_REAL(double, __dmul_rn)

}  // namespace ops
