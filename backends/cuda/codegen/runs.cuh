// A row that is sorted in runs, which are then merged. Of each run only the first `wanted` entries
// are kept, as no later one can be among the first of the row.

template <class Entry> struct Runs {
  const Entry* from;
  Entry* to;
  i64 length, wanted;

  // The whole block sorts the run of `entry(at)` that starts at `begin`.
  template <int RUN, class Get> INLINE void sort(i64 begin, Get entry) const {
    __shared__ Entry run[RUN];
    __shared__ Exchange exchange;
    const Team team(THREADS, false, exchange);
    const int count = lesser(length - begin, RUN);
    for (int at = team.member; at < count; at += THREADS) run[at] = entry(begin + at);
    team.sort(run, count, [](Entry a, Entry b) { return a < b; });
    for (int at = team.member; at < lesser(count, wanted); at += THREADS) to[begin + at] = run[at];
  }

  // Moves one entry to its place in a run of twice the width, a power of two: past those before it
  // in its own run, and those that a binary search finds in the other.
  INLINE void merge(i64 at, i64 width) const {
    const i64 own = at & -width, other = own ^ width;
    if (at >= length || at - own >= wanted) return;
    const Entry entry = from[at];
    i64 low = 0, high = lesser(lesser(width, wanted), length - other);
    while (low < high) {
      const i64 middle = (low + high) / 2;
      if (from[other + middle] < entry)
        low = middle + 1;
      else
        high = middle;
    }
    if (const i64 rank = at - own + low; rank < wanted) to[lesser(own, other) + rank] = entry;
  }
};
