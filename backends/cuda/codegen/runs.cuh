// A row that is sorted in runs, which are then merged. Of each run only the first `wanted` entries
// are kept, as no later one can be among the first of the row, and the next run's follow them.

template <class Entry> struct Runs {
  const Entry* from;
  Entry* to;
  i64 length, wanted;

  INLINE i64 kept(i64 width) const { return lesser(width, wanted); }

  // The whole block sorts the `nth` run of `entry(at)`.
  template <int RUN, class Get> INLINE void sort(i64 nth, Get entry) const {
    __shared__ Entry run[RUN];
    __shared__ Exchange exchange;
    const Team team(THREADS, false, exchange);
    const int count = lesser(length - nth * RUN, RUN);
    for (int at = team.member; at < count; at += THREADS) run[at] = entry(nth * RUN + at);
    team.sort(run, count, [](Entry a, Entry b) { return a < b; });
    for (int at = team.member; at < kept(count); at += THREADS) to[nth * kept(RUN) + at] = run[at];
  }

  // Moves one entry to its place in a run of twice the width: past those before it in its own run,
  // and those that a binary search finds in the other.
  INLINE void merge(i64 at, i64 width) const {
    const i64 each = kept(width), own = quotient(at, each), other = own ^ 1;
    const i64 before = at - own * each;
    if (before >= length - own * width) return;
    const Entry entry = from[at];
    i64 low = 0, high = lesser(each, length - other * width);
    while (low < high) {
      const i64 middle = (low + high) / 2;
      if (from[other * each + middle] < entry)
        low = middle + 1;
      else
        high = middle;
    }
    if (before + low < wanted) to[own / 2 * kept(2 * width) + before + low] = entry;
  }
};
