// The threads that share one row of a kernel: they reduce, scan and sort together.
// Every thread of the block must make the same calls, whether or not its team has a row.

struct alignas(16) Exchange {
  char slots[THREADS][16];
};

// A key and its position. NaN is the greatest key, and equal ones stay in their order.
template <class T, bool DESCENDING> struct alignas(16) Keyed {
  T key;
  i64 at;

  INLINE bool operator<(Keyed other) const {
    const T a = DESCENDING ? other.key : key, b = DESCENDING ? key : other.key;
    return a == b || (a != a && b != b) ? at < other.at : a < b || b != b;
  }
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
  template <class T, class Combine> INLINE T reduce(T x, Combine combine) const {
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
  template <class T, class Count, class Less>
  INLINE void sort(T* items, Count count, Less precedes) const {
    sync();
    for (Count half = 1; half < count; half *= 2) {
      for (Count step = half; step; step /= 2) {
        // The lower item of a pair is at the pair's number, with a 0 put in at the bit of `step`.
        for (Count pair = member, at; (at = pair + (pair & -step)) < count; pair += size) {
          const Count other = at ^ (step == half ? 2 * half - 1 : step);
          if (other >= count) continue;
          if (const T low = items[at], high = items[other]; precedes(high, low))
            items[at] = high, items[other] = low;
        }
        sync();
      }
    }
  }

  template <bool DESCENDING, class T>
  INLINE void argsort(const T* keys, i64* order, i64 count) const {
    using Entry = Keyed<decltype(decode(*keys)), DESCENDING>;
    for (i64 at = member; at < count; at += size) order[at] = at;
    sort(order, count,
         [&](i64 a, i64 b) { return Entry{decode(keys[a]), a} < Entry{decode(keys[b]), b}; });
  }
};
