// Attention, a tile of scores at a time, with an online softmax. A block owns a tile of queries, or
// of keys, and a tile of its result's columns. No score leaves the block, and no sum is atomic.
//
// `Head` has the sizes `queries`, `keys`, `depth` and `width`; the functions `q`, `k`, `v`,
// `score`, `visible` and `dropout`; and for gradients `g`, `mean` and `scale`.

// Unless it is told that one block at a time will do, ptxas spills a few registers to fit another.
#define ROOMY_KERNEL extern "C" __global__ __launch_bounds__(THREADS, 1) void

// A weight is `exp(score - shift) * factor`. As one logarithm, it would lose ties of huge scores.
template <class T> struct Normalizer {
  T shift, factor;
};

template <class T, int SIDE> struct Attention {
  using Sums = Tile<T, SIDE>;
  static constexpr int SIZE = Sums::SIZE;

  typename Sums::Panels panels;
  T weights[SIZE][SIZE + 1];

  static INLINE T hidden() { return T(bit_cast<f32>(0xFF800000u)); }

  // Combines a value over the 16 threads that share some rows.
  template <class Combine> static INLINE T along_row(T x, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < 16; distance *= 2) x = combine(x, shuffle<true>(x, distance));
    return x;
  }

  // How many keys any of a tile of queries can see.
  template <class Head> static INLINE i64 most_visible(const Head& head, i64 first) {
    i64 most = 0;
    for (i64 query = first + threadIdx.x % WARP; query < lesser(first + SIZE, head.queries);
         query += WARP)
      most = greater(most, head.visible(query));
    for (int distance = 1; distance < WARP; distance *= 2)
      most = greater(most, shuffle<true>(most, distance));
    return lesser(most, head.keys);
  }

  template <class Head> static INLINE bool sees(const Head& head, i64 query, i64 key) {
    return query < head.queries && key < head.keys && key < head.visible(query);
  }

  // `sums += factors @ operand(other, column)`, where the factors are a tile in registers.
  template <class Operand>
  INLINE void weigh(Sums& sums, const Sums& factors, i64 others, i64 columns, Operand operand) {
    Sums::each([&](int i, int j) { weights[Sums::row(i)][Sums::column(j)] = factors.at[i][j]; });
    __syncthreads();
    sums.template accumulate<false, false>(
        panels, SIZE, columns, lesser(others, SIZE),
        [&](int row, i64 other) { return weights[row][other]; },
        [&](int column, i64 other) { return operand(other, column); });
  }

  // The dot products of some rows of `own` with some rows of `other`.
  template <class Own, class Other>
  INLINE Sums products(Own own, i64 first, i64 count, Other other, i64 start, i64 others,
                       i64 depth) {
    Sums sums;
    sums.template accumulate<true, true>(
        panels, count - first, others - start, depth,
        [&](int row, i64 k) { return own(first + row, k); },
        [&](int column, i64 k) { return other(start + column, k); });
    return sums;
  }

  // Gives `store(query, column, value)` the result, or with no `store` only finds the normalizers.
  template <bool RESULT, class Head, class Store>
  INLINE void attend(const Head& head, i64 first, i64 left, Normalizer<T>* normalizers,
                     Store store) {
    Sums result;
    T peak[SIDE], total[SIDE] = {};
#pragma unroll
    for (int i = 0; i < SIDE; ++i) peak[i] = hidden();
    const auto shift = [](T top) { return top == hidden() ? T(0) : top; };
    // A NaN is left to spoil the total.
    const auto higher = [](T a, T b) { return b > a ? b : a; };
    const i64 keys = most_visible(head, first);

    for (i64 start = 0; start < keys; start += SIZE) {
      Sums scores = products(head.q, first, head.queries, head.k, start, keys, head.depth);
      Sums::each([&](int i, int j) {
        const i64 query = first + Sums::row(i), key = start + Sums::column(j);
        scores.at[i][j] =
            sees(head, query, key) ? head.score(query, key, scores.at[i][j]) : hidden();
      });
#pragma unroll
      for (int i = 0; i < SIDE; ++i) {
        T top = peak[i];
#pragma unroll
        for (int j = 0; j < SIDE; ++j) top = higher(top, scores.at[i][j]);
        top = along_row(top, higher);
        const T decay = op::exp(peak[i] - shift(top));
        peak[i] = top;
        total[i] *= decay;
#pragma unroll
        for (int j = 0; j < SIDE; ++j) {
          total[i] += scores.at[i][j] = op::exp(scores.at[i][j] - shift(top));
          result.at[i][j] *= decay;
        }
      }
      if constexpr (RESULT) {
        Sums::each([&](int i, int j) {
          const i64 query = first + Sums::row(i), key = start + Sums::column(j);
          scores.at[i][j] *= sees(head, query, key) ? head.dropout(query, key) : T(1);
        });
        weigh(result, scores, keys - start, head.width - left,
              [&](i64 key, int column) { return head.v(start + key, left + column); });
      }
    }

#pragma unroll
    for (int i = 0; i < SIDE; ++i) {
      const T sum = along_row(total[i], [](T a, T b) { return a + b; }),
              factor = sum == 0 ? head.empty : 1 / sum;
      if (const i64 query = first + Sums::row(i);
          !RESULT && threadIdx.x % 16 == 0 && query < head.queries)
        normalizers[query] = {shift(peak[i]), factor};
#pragma unroll
      for (int j = 0; j < SIDE; ++j) result.at[i][j] *= factor;
    }
    if constexpr (RESULT) drain(result, first, head.queries, left, head.width, store);
  }

  // Turns a tile of `q . k` into weights, and one of `g . v` into the gradients of `q . k`.
  template <bool OF_KEYS, class Head>
  static INLINE void differentiate(const Head& head, const Normalizer<T>* normalizers, i64 first,
                                   i64 start, Sums& scores, Sums& shares) {
    Sums::each([&](int i, int j) {
      const i64 own = first + Sums::row(i), other = start + Sums::column(j);
      const i64 query = OF_KEYS ? other : own, key = OF_KEYS ? own : other;
      T weight = 0, share = 0;
      if (sees(head, query, key)) {
        const auto [shift, factor] = normalizers[query];
        weight = op::exp(head.score(query, key, scores.at[i][j]) - shift) * factor;
        const T kept = head.dropout(query, key);
        share = weight * (shares.at[i][j] * kept - head.mean(query)) * head.scale;
        weight *= kept;
      }
      scores.at[i][j] = weight, shares.at[i][j] = share;
    });
  }

  template <class Head, class Store>
  INLINE void query_gradient(const Head& head, i64 first, i64 left,
                             const Normalizer<T>* normalizers, Store store) {
    Sums dq;
    const i64 keys = most_visible(head, first);
    for (i64 start = 0; start < keys; start += SIZE) {
      Sums scores = products(head.q, first, head.queries, head.k, start, keys, head.depth);
      Sums shares = products(head.g, first, head.queries, head.v, start, keys, head.width);
      differentiate<false>(head, normalizers, first, start, scores, shares);
      weigh(dq, shares, keys - start, head.depth - left,
            [&](i64 key, int column) { return head.k(start + key, left + column); });
    }
    drain(dq, first, head.queries, left, head.depth, store);
  }

  template <class Head, class StoreK, class StoreV>
  INLINE void key_gradients(const Head& head, i64 first, i64 left, const Normalizer<T>* normalizers,
                            StoreK store_k, StoreV store_v) {
    Sums dk, dv;
    for (i64 start = 0; start < head.queries; start += SIZE) {
      if (most_visible(head, start) <= first) continue;
      Sums scores = products(head.k, first, head.keys, head.q, start, head.queries, head.depth);
      Sums shares = products(head.v, first, head.keys, head.g, start, head.queries, head.width);
      differentiate<true>(head, normalizers, first, start, scores, shares);
      weigh(dv, scores, head.queries - start, head.width - left,
            [&](i64 query, int column) { return head.g(start + query, left + column); });
      weigh(dk, shares, head.queries - start, head.depth - left,
            [&](i64 query, int column) { return head.q(start + query, left + column); });
    }
    drain(dk, first, head.keys, left, head.depth, store_k);
    drain(dv, first, head.keys, left, head.width, store_v);
  }

  template <class Store>
  INLINE void drain(Sums& sums, i64 first, i64 rows, i64 left, i64 columns, Store store) {
    sums.drain(panels, rows - first, columns - left,
               [&](int row, int column, T sum) { store(first + row, left + column, sum); });
  }
};

template <class T, class Q, class K, class V, class Score, class Visible, class Dropout, class G,
          class Mean>
struct Head {
  i64 queries, keys, depth, width;
  T scale, empty;
  Q q;
  K k;
  V v;
  Score score;
  Visible visible;
  Dropout dropout;
  G g;
  Mean mean;
};

template <class T, class... Functions>
INLINE Head<T, Functions...> head_of(i64 queries, i64 keys, i64 depth, i64 width, T scale, T empty,
                                     Functions... functions) {
  return {queries, keys, depth, width, scale, empty, functions...};
}
