// Moves tensors to or from their slots in one buffer. A block serves one tile of one slot.
namespace ops {

constexpr int threads = THREADS, vectors = TILE / (16 * THREADS);

// Where each tensor ends, in bytes. With 48 bits each, 256 tensors fit the 4 KiB of arguments that HIP allows.
template <int capacity> struct Slots {
  uint64_t origin, limit, alignment, count;
  uint32_t low[capacity];
  uint16_t high[capacity];

  __device__ uint64_t end(int n) const { return uint64_t(high[n]) << 32 | low[n]; }
  __device__ uint64_t begin(int n) const { return n == 0 ? origin : (end(n - 1) + alignment - 1) & ~(alignment - 1); }
  // One spare block for each slot saves a second table.
  __device__ uint64_t first_block(int n) const { return (begin(n) - origin) / TILE + n; }
};

// Of the `length` bytes from `offset` in a slot, the first `filled` are the tensor's and the rest are a gap.
struct Tile {
  int tensor, filled, length;
  uint64_t slot, offset;

  template <class Table> __device__ __forceinline__ Tile(const Table& slots) {
    const uint64_t block = uint64_t(blockIdx.y) * gridDim.x + blockIdx.x;
    // A slot's first block is at least its number, and at most `tiles` more.
    const uint64_t tiles = (slots.limit - slots.origin) / TILE;
    tensor = block > tiles ? min(block - tiles, slots.count - 1) : 0;
    for (int past = min(block + 1, slots.count); past - tensor > 1;) {
      const int middle = (tensor + past) / 2;
      if (slots.first_block(middle) <= block) tensor = middle;
      else past = middle;
    }
    slot = slots.begin(tensor);
    offset = (block - slots.first_block(tensor)) * TILE;
    filled = bytes_before(slots.end(tensor));
    length = bytes_before(tensor + 1 < slots.count ? slots.begin(tensor + 1) : slots.limit);
  }

  __device__ int bytes_before(uint64_t end) const {
    return end <= slot + offset ? 0 : end - slot - offset < TILE ? int(end - slot - offset) : TILE;
  }
};

// Writes 16 aligned bytes at a time, and reads them as the widest words that `from` allows.
template <class Word> __device__ __forceinline__ void copy_vectors(uint4* to, const char* from, int count) {
  constexpr int words = 16 / sizeof(Word);
  Word held[vectors][words];
#pragma unroll
  for (int n = 0, at = threadIdx.x; n < vectors; ++n, at += threads)
#pragma unroll
    for (int word = 0; word < words; ++word)
      if (at < count) held[n][word] = reinterpret_cast<const Word*>(from)[at * words + word];
#pragma unroll
  for (int n = 0, at = threadIdx.x; n < vectors && at < count; ++n, at += threads) {
    uint4 vector;
    memcpy(&vector, held[n], 16);
    to[at] = vector;
  }
}

template <class Element> __device__ __forceinline__ void copy(char* to, const char* from, int bytes) {
  const int thread = threadIdx.x, head = min(bytes, int(-uintptr_t(to) % 16)), count = (bytes - head) / 16;
  const int edge = thread < head ? thread : thread + 16 * count;
  const char byte = edge < bytes ? from[edge] : 0;
  uint4* body = reinterpret_cast<uint4*>(to + head);
  if (uintptr_t(from + head) % 16 == 0) copy_vectors<uint4>(body, from + head, count);
  else if (uintptr_t(from + head) % 4 == 0) copy_vectors<uint32_t>(body, from + head, count);
  else copy_vectors<Element>(body, from + head, count);
  if (edge < bytes) to[edge] = byte;
}

template <class Element> __device__ __forceinline__ void pack(char* packed, const char* tensor, const Tile& tile) {
  char* to = packed + tile.slot + tile.offset;
  copy<Element>(to, tensor + tile.offset, tile.filled);
  for (int at = tile.filled + threadIdx.x; at < tile.length; at += threads) to[at] = 0;
}

template <class Element> __device__ __forceinline__ void unpack(const char* packed, char* tensor, const Tile& tile) {
  copy<Element>(tensor + tile.offset, packed + tile.slot + tile.offset, tile.filled);
}

}  // namespace ops
