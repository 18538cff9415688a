// What a team carries through a loop, and from one part of a row to another.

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

struct Range {
  i64 begin, end;
};

// A team's part of its row, in one stage of a kernel. The parts leave what they have reduced in the
// row's slots, for later stages. With a negative stage there is one part, and all stages run.
struct Split {
  const Team& team;
  bool live;
  i64 stage, parts, part;
  u64* slots;

  INLINE bool is_whole() const { return stage < 0; }

  // The steps that it takes now of the loop of stage `own`, which the first `among` parts share in
  // whole rounds of the team.
  INLINE Range share(int own, i64 steps, i64 among) const {
    if (is_whole()) return {0, steps};
    if (stage != own) return {0, 0};
    const i64 span = quotient(steps + among * team.size - 1, among * team.size) * team.size;
    return {part * span, lesser((part + 1) * span, steps)};
  }

  template <class T> INLINE T& kept(int slot, i64 by) const {
    return *(T*)(slots + slot * parts + by);
  }

  // Combines the members' `x`. After stage `own`, in which it was found, so are all the parts'.
  template <class T, class Combine> INLINE T reduce(int own, int slot, T x, Combine combine) const {
    if (stage > own)
      for (i64 by = team.member; by < parts; by += team.size) x = combine(x, kept<T>(slot, by));
    x = team.reduce(x, combine);
    if (stage == own && live && team.member == 0) kept<T>(slot, part) = x;
    return x;
  }

  // The totals of the parts before this one, of which there are some.
  template <class T, class Combine> INLINE T earlier(int slot, Combine combine) const {
    T x = kept<T>(slot, 0);
    for (i64 by = 1; by < part; ++by) x = combine(x, kept<T>(slot, by));
    return x;
  }
};
