// A block's square tile of a matrix product. Its threads stand 16 by 16, and each keeps SIDE by
// SIDE sums in registers. Operands are functions, staged through shared memory a few steps at a
// time.

template <class T, int SIDE> struct Tile {
  static constexpr int SIZE = 16 * SIDE, DEPTH = SIDE > 4 ? 8 : 16, RUN = SIDE < 4 ? SIDE : 4;

  // The padding keeps rows aligned, and spreads a column over the banks.
  struct alignas(16) Panels {
    T left[DEPTH][SIZE + 4], right[DEPTH][SIZE + 4];
  };

  T at[SIDE][SIDE] = {};

  // A thread's rows and columns come in runs, each of which is one load from a panel.
  static INLINE int place(int nth, int thread) {
    return (nth / RUN * 16 + thread) * RUN + nth % RUN;
  }
  static INLINE int row(int nth) { return place(nth, threadIdx.x / 16); }
  static INLINE int column(int nth) { return place(nth, threadIdx.x % 16); }

  // Calls `visit(i, j)` for each of this thread's sums.
  template <class Visit> static INLINE void each(Visit visit) {
#pragma unroll
    for (int i = 0; i < SIDE; ++i)
#pragma unroll
      for (int j = 0; j < SIDE; ++j) visit(i, j);
  }

  // This thread's share of a panel. If it is DEEP, neighbouring threads read along the depth.
  template <bool DEEP> struct Share {
    static constexpr int COUNT = SIZE * DEPTH / THREADS;
    T held[COUNT];

    static INLINE int slot(int nth) { return nth * THREADS + threadIdx.x; }
    static INLINE int side(int nth) { return DEEP ? slot(nth) / DEPTH : slot(nth) % SIZE; }
    static INLINE int step(int nth) { return DEEP ? slot(nth) % DEPTH : slot(nth) / SIZE; }

    template <class Operand> INLINE void fetch(Operand operand, i64 count, i64 start, i64 depth) {
#pragma unroll
      for (int nth = 0; nth < COUNT; ++nth) {
        const i64 k = start + step(nth);
        held[nth] = side(nth) < count && k < depth ? operand(side(nth), k) : T(0);
      }
    }

    INLINE void put(T (&panel)[DEPTH][SIZE + 4]) const {
#pragma unroll
      for (int nth = 0; nth < COUNT; ++nth) panel[step(nth)][side(nth)] = held[nth];
    }
  };

  // Adds the sum over k of `left(row, k) * right(column, k)`, for the rows and columns that exist.
  // The next panels are on their way from memory while these are multiplied.
  template <bool LEFT_DEEP, bool RIGHT_DEEP, class Left, class Right>
  INLINE void accumulate(Panels& panels, i64 rows, i64 columns, i64 depth, Left left, Right right) {
    Share<LEFT_DEEP> lefts;
    Share<RIGHT_DEEP> rights;
#pragma unroll 1
    for (i64 start = -DEPTH; start < depth; start += DEPTH) {
      if (start >= 0) {
        lefts.put(panels.left);
        rights.put(panels.right);
        __syncthreads();
      }
      lefts.fetch(left, rows, start + DEPTH, depth);
      rights.fetch(right, columns, start + DEPTH, depth);
      if (start >= 0) {
        multiply(panels);
        __syncthreads();
      }
    }
  }

  INLINE void multiply(const Panels& panels) {
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
      T a[SIDE], b[SIDE];
#pragma unroll
      for (int nth = 0; nth < SIDE; ++nth)
        a[nth] = panels.left[k][row(nth)], b[nth] = panels.right[k][column(nth)];
      each([&](int i, int j) { at[i][j] = op::multiply_add(a[i], b[j], at[i][j]); });
    }
  }

  // Calls `finish(row, column, sum)`. The sums pass through the panels, 16 rows at a time, so that
  // neighbouring threads get neighbouring columns, and the code of `finish` appears just once.
  template <class Finish> INLINE void drain(Panels& panels, i64 rows, i64 columns, Finish finish) {
    const auto line = [&](int thread) {
      return thread < 8 ? panels.left[thread] : panels.right[thread - 8];
    };
#pragma unroll 1
    for (int nth = 0; nth < SIDE; ++nth) {
      // The rows move up, as to index them would take them out of registers.
      each([&](int i, int j) {
        if (i == 0) line(threadIdx.x / 16)[column(j)] = at[0][j];
        if (i + 1 < SIDE) at[i][j] = at[i + 1][j];
      });
      __syncthreads();
#pragma unroll 1
      for (int slot = threadIdx.x; slot < 16 * SIZE; slot += THREADS) {
        const int i = place(nth, slot / SIZE), j = slot % SIZE;
        if (i < rows && j < columns) finish(i, j, line(slot / SIZE)[j]);
      }
      __syncthreads();
    }
  }
};
