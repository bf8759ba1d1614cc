// How a thread reads and writes its few elements of a strided array. Every size and stride is an argument.
namespace ops {

// Element i lies at start + i * step, plus one jump for each time that i has passed the end of an axis.
template <int most_axes> struct View {
  int64_t start, step;
  uint64_t row;
  int boundaries;
  int wide;  // unless it is wide, indices and offsets fit 31 bits, and each magic is for 32
  struct Boundary { uint64_t magic, shift; int64_t jump; } boundary[most_axes - 1];
};

// Where an element lies, and how many from there on are each one step apart.
struct Place { int64_t offset; uint64_t room; };

__device__ __forceinline__ uint32_t high_product(uint32_t a, uint32_t b) { return __umulhi(a, b); }
__device__ __forceinline__ uint64_t high_product(uint64_t a, uint64_t b) { return __umul64hi(a, b); }

// How often `index` has passed boundary `n`. An unused boundary is all zeros.
template <class Index, class Layout> __device__ __forceinline__ Index passed(const Layout& view, int n, Index index) {
  return high_product(index, Index(view.boundary[n].magic)) >> int(view.boundary[n].shift);
}

template <class Index, class Layout> __device__ __forceinline__ Place locate_as(const Layout& view, Index index) {
  const Index rows = passed(view, 0, index);
  Index offset = Index(view.start) + index * Index(view.step) + rows * Index(view.boundary[0].jump);
#pragma unroll 1
  for (int n = 1; n < view.boundaries; ++n) offset += passed(view, n, index) * Index(view.boundary[n].jump);
  return {int64_t(offset), Index((rows + 1) * Index(view.row) - index)};
}

template <class Layout> __device__ __forceinline__ Place locate(const Layout& view, uint64_t index) {
  return view.wide ? locate_as<uint64_t>(view, index) : locate_as<uint32_t>(view, index);
}

// Memory is accessed as plain bits. Given lanes, compilers split a wide access to share code with a narrow one.
template <int bytes> struct Bits;
template <> struct Bits<2> { typedef uint16_t type; };
template <> struct Bits<4> { typedef uint32_t type; };
template <> struct Bits<8> { typedef uint64_t type; };
#ifdef __HIPCC_RTC__
template <> struct Bits<16> { typedef uint32_t type __attribute__((vector_size(16))); };
#else
template <> struct Bits<16> { typedef uint4 type; };
#endif

template <class Type, int lanes> struct Lanes {
  typedef typename Bits<sizeof(Type) * lanes>::type Vector;
  Type lane[lanes];

  __device__ __forceinline__ Lanes() : lane() {}
  __device__ __forceinline__ Lanes(Vector bits) { memcpy(lane, &bits, sizeof bits); }
  __device__ __forceinline__ Vector vector() const {
    Vector bits;
    memcpy(&bits, lane, sizeof bits);
    return bits;
  }
  __device__ __forceinline__ static bool aligned(const Type* at) { return uintptr_t(at) % sizeof(Vector) == 0; }
};

// The adjacent elements of the output that one thread computes: those from `first` on that are below `count`.
template <int lanes> struct Run {
  uint64_t first, count;

  // For a view that `views.repeats` accepts. The run holds at most two of its elements, and is read with no branch:
  // a block lives until its slowest thread ends, so one at the end of a row must not take longer.
  template <class Type, class Layout>
  __device__ __forceinline__ Lanes<Type, lanes> load_repeated(const Type* array, const Layout& view) const {
    auto offset_of = [&](uint32_t index) {
      return uint32_t(view.start) + passed(view, 0, index) * uint32_t(view.boundary[0].jump) +
             passed(view, 1, index) * uint32_t(view.boundary[1].jump);
    };
    const uint32_t index = first, room = (passed(view, 0, index) + 1) * uint32_t(view.row) - index;
    const uint32_t here = offset_of(index), next = offset_of(index + lanes - 1);
    Lanes<Type, lanes> values;
    values.lane[0] = array[here];
#pragma unroll
    for (int lane = 1; lane < lanes - 1; ++lane) values.lane[lane] = array[lane < room ? here : next];
    values.lane[lanes - 1] = array[next];
    return values;
  }

  template <class Type, class Layout, class Values = Lanes<Type, lanes>, class Vector = typename Values::Vector>
  __device__ __forceinline__ Vector load(const Type* array, const Layout& view, bool dense, bool repeats) const {
    const bool whole = first + lanes <= count;
    if (whole && dense && Values::aligned(array)) return *reinterpret_cast<const Vector*>(array + first);
    if (whole && repeats) return load_repeated(array, view).vector();
    const Place at = locate(view, first);
    Values values;
    if (whole && at.room >= lanes) {
      const Type* source = array + at.offset;
      if (view.step == 1 && Values::aligned(source)) return *reinterpret_cast<const Vector*>(source);
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) values.lane[lane] = source[lane * view.step];
    } else {
      // Shifting keeps the lanes in registers, which a variable index would not.
#pragma unroll 1
      for (int lane = 0; lane < lanes; ++lane) {
#pragma unroll
        for (int n = 1; n < lanes; ++n) values.lane[n - 1] = values.lane[n];
        if (first + lane < count) values.lane[lanes - 1] = array[locate(view, first + lane).offset];
      }
    }
    return values.vector();
  }

  template <class Type, class Layout, class Values, class Vector = typename Values::Vector>
  __device__ __forceinline__ void store(Type* array, const Layout& view, bool dense, Values values) const {
    const bool whole = first + lanes <= count;
    if (whole && dense && Values::aligned(array)) {
      *reinterpret_cast<Vector*>(array + first) = values.vector();
      return;
    }
    Place at = locate(view, first);
    if (whole && at.room >= lanes && view.step == 1 && Values::aligned(array + at.offset)) {
      *reinterpret_cast<Vector*>(array + at.offset) = values.vector();
      return;
    }
#pragma unroll 1
    for (int lane = 0; lane < lanes && first + lane < count; ++lane, --at.room, at.offset += view.step) {
      if (at.room == 0) at = locate(view, first + lane);
      array[at.offset] = values.lane[0];
#pragma unroll
      for (int n = 1; n < lanes; ++n) values.lane[n - 1] = values.lane[n];
    }
  }
};

}  // namespace ops
