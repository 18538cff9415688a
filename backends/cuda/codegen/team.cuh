// The threads that share one row of a kernel: they fold, scan and sort together.
// Every thread of the block must make the same calls, whether or not its team has a row.

struct alignas(16) Exchange {
  char slots[THREADS][16];
};

struct Team {
  const int size;  // A power of two.
  const int gap;   // From one member's thread to the next one's.
  const int member;
  const int number;  // Among the teams of the block.
  const int near;    // How many members a warp holds.
  Exchange& exchange;

  // With teams `across` the block, neighbouring threads have neighbouring rows.
  INLINE Team(int size, bool across, Exchange& exchange)
      : size(size),
        gap(across ? THREADS / size : 1),
        member(threadIdx.x / gap % size),
        number(across ? threadIdx.x % gap : threadIdx.x / size),
        near(lesser(size, greater(WARP / gap, 1))),
        exchange(exchange) {}

  INLINE void sync() const {
    if (size > 1) __syncthreads();
  }

  template <class T> INLINE void offer(T x) const {
    __syncthreads();
    memcpy(exchange.slots[threadIdx.x], &x, sizeof x);
    __syncthreads();
  }

  template <class T> INLINE T offered_by(int other) const {
    T x;
    memcpy(&x, exchange.slots[int(threadIdx.x) + (other - member) * gap], sizeof x);
    return x;
  }

  // Shuffles combine the members in a warp, and shared memory the warps. All get the result.
  template <class T, class Combine> INLINE T fold(T x, Combine combine) const {
    for (int distance = 1; distance < near; distance *= 2) {
      const T other = shuffle<true>(x, distance * gap);
      x = member & distance ? combine(other, x) : combine(x, other);
    }
    if (size == near) return x;
    offer(x);
    x = offered_by<T>(0);
    for (int other = near; other < size; other += near) x = combine(x, offered_by<T>(other));
    return x;
  }

  // Combines each member's `x` with those before it, and with the `carry` of the earlier calls.
  template <class T, class Combine>
  INLINE T scan(T x, T& carry, bool first, Combine combine) const {
    if (member == 0 && !first) x = combine(carry, x);
    for (int distance = 1; distance < near; distance *= 2) {
      const T other = shuffle<false>(x, distance * gap);
      if (member % near >= distance) x = combine(other, x);
    }
    if (size == 1) return carry = x;
    offer(x);
    carry = offered_by<T>(near - 1);
    for (int start = near; start < size; start += near) {
      if (member / near == start / near) x = combine(carry, x);
      carry = combine(carry, offered_by<T>(start + near - 1));
    }
    return x;
  }

  // A bitonic network in which every step sorts upwards, so that no padding is needed.
  template <class T> INLINE void sort(const T* keys, i64* order, i64 count, bool descending) const {
    const auto precedes = [&](i64 first, i64 second) {
      const auto a = decode(keys[descending ? second : first]);
      const auto b = decode(keys[descending ? first : second]);
      return a == b || (a != a && b != b) ? first < second : a < b || b != b;
    };
    for (i64 at = member; at < count; at += size) order[at] = at;
    sync();
    for (i64 half = 1; half < count; half *= 2) {
      for (i64 step = half; step; step /= 2) {
        for (i64 at = member; at < count; at += size) {
          const i64 other = at ^ (step == half ? 2 * half - 1 : step);
          if (at < other && other < count && precedes(order[other], order[at])) {
            const i64 moved = order[at];
            order[at] = order[other];
            order[other] = moved;
          }
        }
        sync();
      }
    }
  }
};

// A float32 sum that moves to float64 every so often, so that its error never grows. A step adds an
// element, or a pack of them.
struct LongSum {
  f32 part = 0;
  f64 total = 0;
  int steps = 0;

  INLINE void step() {
    if (++steps == 32) total += part, part = 0, steps = 0;
  }
  INLINE f64 result() const { return total + part; }
};

// The map `x -> scale * x + offset`. Composing such maps is what makes a recurrence a scan.
template <class T> struct Affine {
  T scale, offset;

  INLINE Affine after(Affine earlier) const {
    return {op::mul(scale, earlier.scale), op::add(op::mul(scale, earlier.offset), offset)};
  }
};
