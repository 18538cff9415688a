// A block's tile of a matrix product. Its threads stand 16 by 16, and each keeps DOWN by ACROSS
// sums in registers. Operands are functions, staged through shared memory a few steps at a time.

// While one block of a multiprocessor waits at a barrier, a second can run. That leaves a thread
// 128 registers. A function that needs more is ROOMY, and has the multiprocessor to itself.
#define TIGHT_KERNEL extern "C" __global__ __launch_bounds__(THREADS, 2) void
#define ROOMY_KERNEL extern "C" __global__ __launch_bounds__(THREADS, 1) void

// Keeps a loop up to `x` a loop. Given products in straight code, ptxas starts so many loads from
// the panels at once that it runs out of registers.
INLINE i64 opaque(i64 x) {
#ifdef __CUDACC__
  asm volatile("" : "+l"(x));
#endif
  return x;
}

template <class T, int DOWN, int ACROSS> struct Tile {
  static constexpr int ROWS = 16 * DOWN, COLUMNS = 16 * ACROSS, PANEL_K = DOWN * ACROSS > 32 ? 8 : 16;

  // The padding keeps rows aligned, and spreads a column over the banks.
  template <int SIZE> using Panel = T[PANEL_K][SIZE + 4];

  // There are two of each, so that one can be written while the other is read.
  union alignas(16) Staging {
    struct {
      Panel<ROWS> left;
      Panel<COLUMNS> right;
    } panels[2];
    T lines[2][16][COLUMNS + 16];
  };

  T at[DOWN][ACROSS] = {};

  // A warp stands 2 by 16, with its rows interleaved. Among any four lanes a load from a panel then
  // has only two addresses, and shared memory serves it in half the wavefronts.
  static INLINE int thread_row() { return threadIdx.x / WARP * 2 + threadIdx.x % 2; }
  static INLINE int thread_column() { return threadIdx.x % WARP / 2; }

  // A thread's rows and columns come in runs, each of which is one load from a panel.
  template <int COUNT> static INLINE int place(int nth, int thread) {
    constexpr int RUN = COUNT < 4 ? COUNT : 4;
    return (nth / RUN * 16 + thread) * RUN + nth % RUN;
  }
  static INLINE int row(int nth) { return place<DOWN>(nth, thread_row()); }
  static INLINE int column(int nth) { return place<ACROSS>(nth, thread_column()); }

  // Combines a value over the threads that share some rows.
  template <class Combine> static INLINE T along_row(T x, Combine combine) {
#pragma unroll
    for (int distance = 2; distance < WARP; distance *= 2)
      x = combine(x, shuffle<true>(x, distance));
    return x;
  }

  // Calls `visit(i, j)` for each of this thread's sums.
  template <class Visit> static INLINE void each(Visit visit) {
#pragma unroll
    for (int i = 0; i < DOWN; ++i)
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) visit(i, j);
  }

  // This thread's share of a panel, which the block covers in patches of 8 steps by 32. If it is
  // ALONG_K, neighbouring threads read along K.
  template <int SIZE, bool ALONG_K> struct Share {
    static constexpr int PATCHES = SIZE / 32, COUNT = PANEL_K / 8 * PATCHES;
    T held[COUNT] = {};

    static INLINE int side(int nth) {
      return nth % PATCHES * 32 + (ALONG_K ? threadIdx.x % THREADS / 8 : threadIdx.x % 32);
    }
    static INLINE int step(int nth) {
      return nth / PATCHES * 8 + (ALONG_K ? threadIdx.x % 8 : threadIdx.x % THREADS / 32);
    }

    // What lies outside the operand keeps its 0. `operand(at)` reads nothing, and is outside the
    // test so that its divisions are not made again for each panel.
    template <class Operand> INLINE void fetch(Operand operand, int count, i64 start, int steps) {
#pragma unroll
      for (int nth = 0; nth < COUNT; ++nth) {
        const auto line = operand(side(nth));
        if (side(nth) < count && step(nth) < steps) held[nth] = line(start + step(nth));
      }
    }

    INLINE void put(Panel<SIZE>& panel) const {
#pragma unroll
      for (int nth = 0; nth < COUNT; ++nth) panel[step(nth)][side(nth)] = held[nth];
    }
  };

  // Adds the sum over k of `left(row)(k) * right(column)(k)`, for the rows and columns that exist.
  // The next panels are on their way from memory while these are multiplied. The last ones, which
  // alone can be short, are taken first, so that the loop tests no step.
  template <bool LEFT_ALONG_K, bool RIGHT_ALONG_K, class Left, class Right>
  INLINE void accumulate(Staging& staging, i64 rows, i64 columns, i64 k_size, Left left,
                         Right right) {
    if (k_size <= 0) return;
    Share<ROWS, LEFT_ALONG_K> lefts;
    Share<COLUMNS, RIGHT_ALONG_K> rights;
    const auto fetch = [&](i64 start, int steps) {
      lefts.fetch(left, lesser(rows, ROWS), start, steps);
      rights.fetch(right, lesser(columns, COLUMNS), start, steps);
    };
    const i64 last = opaque((k_size - 1) / PANEL_K * PANEL_K);
    fetch(last, (k_size - 1) % PANEL_K + 1);
#pragma unroll 1
    for (i64 start = 0; start <= last; start += PANEL_K) {
      auto& panels = staging.panels[u32(start) / PANEL_K % 2];
      lefts.put(panels.left);
      rights.put(panels.right);
      // After the barrier, the compiler would put the loads off until the products are done.
      if (start < last) fetch(start, PANEL_K);
      __syncthreads();
      multiply(panels.left, panels.right);
    }
    __syncthreads();
  }

  INLINE void multiply(const Panel<ROWS>& left, const Panel<COLUMNS>& right) {
#pragma unroll
    for (int k = 0; k < PANEL_K; ++k) {
      T a[DOWN], b[ACROSS];
#pragma unroll
      for (int i = 0; i < DOWN; ++i) a[i] = left[k][row(i)];
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) b[j] = right[k][column(j)];
      each([&](int i, int j) { at[i][j] = op::multiply_add(a[i], b[j], at[i][j]); });
    }
  }

  // Calls `finish(row, column, sum)`. The sums pass through shared memory, 16 rows at a time, so
  // that neighbouring threads get neighbouring columns, and the code of `finish` appears just once.
  template <class Finish>
  INLINE void drain(Staging& staging, i64 rows, i64 columns, Finish finish) {
    static_assert(DOWN % 2 == 0, "so that another drain can follow with no barrier");
    const int own = threadIdx.x % COLUMNS, height = own < columns ? lesser(rows, ROWS) : 0;
#pragma unroll 1
    for (int nth = 0; nth < DOWN; ++nth) {
      auto& lines = staging.lines[nth % 2];
      // The rows move up, as to index them would take them out of registers.
      each([&](int i, int j) {
        if (i == 0) lines[thread_row()][column(j)] = at[0][j];
        if (i + 1 < DOWN) at[i][j] = at[i + 1][j];
      });
      __syncthreads();
#pragma unroll 1
      for (int line = threadIdx.x / COLUMNS; line < 16; line += THREADS / COLUMNS)
        if (const int i = place<DOWN>(nth, line); i < height) finish(i, own, lines[line][own]);
    }
  }
};
