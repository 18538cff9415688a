// Attention, a tile of scores at a time, with an online softmax. A block owns a tile of queries, or
// of keys, and a tile of its result's columns. No score leaves the block, and no sum is atomic.
//
// `Head` has the sizes `queries`, `keys`, `head_dim` and `width`; the numbers `scale` and `empty`; the
// functions `q`, `k`, `v`, `score`, `visible` and `dropout`; and for gradients `g`, `mean`, and the
// normalisers `peak` and `total`.
//
// A hidden key's weight of 0 does not stop a NaN or an infinity, and the sums, which are divided
// last, may overflow. Either shows in a block's results, and it then works them out again: with the
// same terms in the same order, but for the hidden ones; and at last, scaled down to stay in range.

template <class T> INLINE bool is_finite(T x) { return op::abs(x) < T(bit_cast<f32>(0x7F800000u)); }

// Whether the weight is -0, which marks a hidden key. One that merely underflows is 0.
INLINE bool is_hidden(f32 weight) { return bit_cast<u32>(weight) == 1u << 31; }
INLINE bool is_hidden(f64 weight) { return bit_cast<u64>(weight) == 1ull << 63; }

// `sum + weight * value`, with care. Unless `empty` is 0, the formula holds as written.
template <class T, class Head> INLINE T add_weighted(const Head& head, T weight, T value, T sum) {
  if (head.empty != 0 || is_finite(value)) return op::multiply_add(weight, value, sum);
  // However far its weight has underflowed, a visible infinity stays one.
  return is_hidden(weight) ? sum : op::multiply_add(weight + 1, value, sum);
}

// Which attempt a block is at, and the sums of this thread, a bit each, that it scales down.
struct Attempt {
  static constexpr f32 RANGE = 4294967296.0f;  // A sum of so many weights cannot overflow.
  int number = 0;
  u32 scaled = 0;

  INLINE bool is_careful() const { return number > 0; }
  INLINE bool scales(int nth) const { return scaled >> nth & 1; }
};

// What a query has met among some keys: the highest score, and the sum of `exp(score - shift())`.
template <class T> struct Mass {
  static INLINE T hidden() { return T(bit_cast<f32>(0xFF800000u)); }
  // A NaN is left to spoil the total.
  static INLINE T higher(T a, T b) { return b > a ? b : a; }

  T peak = hidden(), total = 0;

  INLINE T shift() const { return peak == hidden() ? T(0) : peak; }
  INLINE T factor(T if_empty) const { return total == 0 ? if_empty : 1 / total; }

  // Returns the factor by which earlier weights shrink.
  INLINE T raise_to(T top) {
    const T before = peak;
    peak = higher(peak, top);
    const T decay = op::exp(before - shift());
    total *= decay;
    return decay;
  }
};

// With few queries, a head's keys are split into `count` parts, each for a block of its own. A part
// leaves a record for each query: the peak and the total of its mass, and then its weighted means.
template <class T> struct Parts {
  i64 count, own;
  T* records;

  INLINE T* record(i64 query, i64 part, i64 width) const {
    return records + (query * count + part) * (2 + width);
  }
};

template <class T, int SIDE> struct Attention {
  using Sums = Tile<T, SIDE, SIDE>;
  static constexpr int SIZE = Sums::ROWS;

  typename Sums::Staging staging;
  T weights[SIZE][SIZE + 1];
  bool votes[THREADS / WARP];

  // How many keys any of a tile of queries can see.
  template <class Head> static INLINE i64 most_visible(const Head& head, i64 first) {
    i64 most = 0;
#pragma unroll 1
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

  template <class Head> static INLINE bool hides(const Head& head, T score) {
    return head.empty == 0 && score == Mass<T>::hidden();
  }

  // `sums += factors @ operand(other, column)`, where the factors are a tile in registers.
  template <class Head, class Operand>
  INLINE void weigh(const Head& head, Attempt attempt, Sums& sums, const Sums& factors, i64 others,
                    i64 columns, Operand operand) {
    Sums::each([&](int i, int j) { weights[Sums::row(i)][Sums::column(j)] = factors.at[i][j]; });
    __syncthreads();
    const int count = lesser(others, SIZE);
    if (!attempt.is_careful())
      return sums.template accumulate<false, false>(
          staging, SIZE, columns, count,
          [&](int row) { return [&, row](i64 other) { return weights[row][other]; }; },
          [&](int column) { return [&, column](i64 other) { return operand(other, column); }; });
    const int last = (count - 1) / Sums::PANEL_K * Sums::PANEL_K;  // Where `accumulate` starts.
#pragma unroll 1
    for (int step = last; step < last + count; ++step) {
      const int other = step < count ? step : step - count;
#pragma unroll
      for (int j = 0; j < SIDE; ++j) {
        const T value = Sums::column(j) < columns ? operand(other, Sums::column(j)) : T(0);
#pragma unroll
        for (int i = 0; i < SIDE; ++i) {
          const T term = attempt.scales(i * SIDE + j) ? value / Attempt::RANGE : value;
          sums.at[i][j] = add_weighted(head, weights[Sums::row(i)][other], term, sums.at[i][j]);
        }
      }
    }
    __syncthreads();
  }

  // A bit for each of this thread's sums that is not finite.
  static INLINE u32 nonfinite(const Sums& sums) {
    u32 bits = 0;
    Sums::each([&](int i, int j) { bits |= u32(!is_finite(sums.at[i][j])) << (i * SIDE + j); });
    return bits;
  }

  // Moves on to the next attempt, if there is one and any thread has sums that are not finite.
  INLINE bool retries(Attempt& attempt, int attempts, u32 nonfinite) {
    if (attempt.number + 1 == attempts) return false;
    int any = nonfinite != 0;
    for (int distance = 1; distance < WARP; distance *= 2) any |= shuffle<true>(any, distance);
    if (threadIdx.x % WARP == 0) votes[threadIdx.x / WARP] = any;
    __syncthreads();
    for (bool vote : votes) any |= vote;
    __syncthreads();
    if (any) attempt = {attempt.number + 1, attempt.is_careful() ? nonfinite : 0};
    return any;
  }

  // The dot products of some rows of `own` with some rows of `other`.
  template <class Own, class Other>
  INLINE Sums products(Own own, i64 first, i64 count, Other other, i64 start, i64 others,
                       i64 head_dim) {
    Sums sums;
    sums.template accumulate<true, true>(
        staging, count - first, others - start, head_dim,
        [&](int row) { return [&, row](i64 k) { return own(first + row, k); }; },
        [&](int column) { return [&, column](i64 k) { return other(start + column, k); }; });
    return sums;
  }

  // Finds the masses of a tile of queries over the keys from `begin` to `end`, and returns the
  // sums of the values under those weights.
  template <class Head>
  INLINE Sums sweep(const Head& head, i64 first, i64 left, i64 begin, i64 end,
                    Mass<T> (&masses)[SIDE], Attempt attempt) {
    Sums result;
#pragma unroll
    for (Mass<T>& mass : masses) mass = {};
    const i64 keys = lesser(most_visible(head, first), end);
    for (i64 start = begin; start < keys; start += SIZE) {
      Sums scores = products(head.q, first, head.queries, head.k, start, keys, head.head_dim);
      Sums::each([&](int i, int j) {
        const i64 query = first + Sums::row(i), key = start + Sums::column(j);
        scores.at[i][j] =
            sees(head, query, key) ? head.score(query, key, scores.at[i][j]) : Mass<T>::hidden();
      });
#pragma unroll
      for (int i = 0; i < SIDE; ++i) {
        T top = Mass<T>::hidden();
#pragma unroll
        for (int j = 0; j < SIDE; ++j) top = Mass<T>::higher(top, scores.at[i][j]);
        const T decay = masses[i].raise_to(Sums::along_row(top, Mass<T>::higher));
#pragma unroll
        for (int j = 0; j < SIDE; ++j) {
          const T score = scores.at[i][j], weight = op::exp(score - masses[i].shift());
          masses[i].total += weight;
          scores.at[i][j] = hides(head, score) ? -T(0) : weight;
          // A visible infinity outlasts a decay that underflows.
          if (head.empty != 0 || is_finite(result.at[i][j])) result.at[i][j] *= decay;
        }
      }
      Sums::each([&](int i, int j) {
        const i64 query = first + Sums::row(i), key = start + Sums::column(j);
        scores.at[i][j] *= sees(head, query, key) ? head.dropout(query, key) : T(1);
      });
      weigh(head, attempt, result, scores, keys - start, head.width - left,
            [&](i64 key, int column) { return head.v(start + key, left + column); });
    }
#pragma unroll
    for (Mass<T>& mass : masses) mass.total = Sums::along_row(mass.total, op::add<T>);
    return result;
  }

  // Stores the result and the normalisers; or, of several parts, leaves one for `merge`.
  template <class Head, class Store, class StorePeak, class StoreTotal>
  INLINE void attend(const Head& head, i64 first, i64 left, Parts<T> parts, Store store,
                     StorePeak store_peak, StoreTotal store_total) {
    const i64 span = quotient(head.keys + parts.count * SIZE - 1, parts.count * SIZE) * SIZE;
    const auto record = [&](i64 query) { return parts.record(query, parts.own, head.width); };
    Mass<T> masses[SIDE];
    Sums result;
    Attempt attempt;
    do {
      result = sweep(head, first, left, parts.own * span, (parts.own + 1) * span, masses, attempt);
    } while (retries(attempt, 3, nonfinite(result)));
    Sums::each([&](int i, int j) {
      result.at[i][j] *= masses[i].factor(parts.count == 1 ? head.empty : T(0));
      if (attempt.scales(i * SIDE + j)) result.at[i][j] *= Attempt::RANGE;
    });
#pragma unroll
    for (int i = 0; i < SIDE; ++i) {  // In one of the threads that share each query.
      const i64 query = first + Sums::row(i);
      if (left != 0 || Sums::thread_column() != 0 || query >= head.queries) continue;
      if (parts.count == 1)
        store_peak(query, masses[i].shift()), store_total(query, masses[i].total);
      else
        record(query)[0] = masses[i].peak, record(query)[1] = masses[i].total;
    }
    drain(result, first, head.queries, left, head.width, [&](i64 query, i64 column, T sum) {
      if (parts.count == 1)
        store(query, column, sum);
      else
        record(query)[2 + column] = sum;
    });
  }

  template <class Head, class Store, class StorePeak, class StoreTotal>
  static INLINE void merge(const Head& head, i64 first, i64 left, Parts<T> parts, Store store,
                           StorePeak store_peak, StoreTotal store_total) {
    const i64 column = left + threadIdx.x % SIZE;
    const i64 end = column < head.width || column == 0 ? lesser(first + SIZE, head.queries) : 0;
    for (i64 query = first + threadIdx.x / SIZE; query < end; query += THREADS / SIZE) {
      Mass<T> mass;
      for (i64 part = 0; part < parts.count; ++part) {
        const T* record = parts.record(query, part, head.width);
        mass.raise_to(record[0]);
        mass.total += op::exp(record[0] - mass.shift()) * record[1];
      }
      if (column == 0) store_peak(query, mass.shift()), store_total(query, mass.total);
      if (head.width == 0) continue;
      T mean = 0;
      for (i64 part = 0; part < parts.count; ++part) {
        const T* record = parts.record(query, part, head.width);
        const T share = op::exp(record[0] - mass.shift()) * record[1] * mass.factor(head.empty);
        mean = add_weighted(head, share, record[2 + column], mean);
      }
      store(query, column, mean);
    }
  }

  // Turns a tile of `q . k` into weights, and one of `g . v` into the gradients of `q . k`.
  template <bool OF_KEYS, class Head>
  static INLINE void differentiate(const Head& head, i64 first, i64 start, Sums& scores,
                                   Sums& shares) {
    Sums::each([&](int i, int j) {
      const i64 own = first + Sums::row(i), other = start + Sums::column(j);
      const i64 query = OF_KEYS ? other : own, key = OF_KEYS ? own : other;
      T weight = -T(0), share = -T(0);
      if (sees(head, query, key)) {
        if (const T score = head.score(query, key, scores.at[i][j]); !hides(head, score)) {
          const Mass<T> mass{head.peak(query), head.total(query)};
          weight = op::exp(score - mass.peak) * mass.factor(head.empty);
          const T kept = head.dropout(query, key);
          share = weight * (shares.at[i][j] * kept - head.mean(query)) * head.scale;
          weight *= kept;
        }
      }
      scores.at[i][j] = weight, shares.at[i][j] = share;
    });
  }

  template <class Head, class Store>
  INLINE void query_gradient(const Head& head, i64 first, i64 left, Store store) {
    Sums dq;
    const i64 keys = most_visible(head, first);
    Attempt attempt;
    do {
      dq = {};
      for (i64 start = 0; start < keys; start += SIZE) {
        Sums scores = products(head.q, first, head.queries, head.k, start, keys, head.head_dim);
        Sums shares = products(head.g, first, head.queries, head.v, start, keys, head.width);
        differentiate<false>(head, first, start, scores, shares);
        weigh(head, attempt, dq, shares, keys - start, head.head_dim - left,
              [&](i64 key, int column) { return head.k(start + key, left + column); });
      }
    } while (retries(attempt, 2, nonfinite(dq)));
    drain(dq, first, head.queries, left, head.head_dim, store);
  }

  template <class Head, class StoreK, class StoreV>
  INLINE void key_gradients(const Head& head, i64 first, i64 left, StoreK store_k,
                            StoreV store_v) {
    Sums dk, dv;
    Attempt attempt;
    do {
      dk = dv = {};
      for (i64 start = 0; start < head.queries; start += SIZE) {
        if (most_visible(head, start) <= first) continue;
        Sums scores = products(head.k, first, head.keys, head.q, start, head.queries, head.head_dim);
        Sums shares = products(head.v, first, head.keys, head.g, start, head.queries, head.width);
        differentiate<true>(head, first, start, scores, shares);
        weigh(head, attempt, dv, scores, head.queries - start, head.width - left,
              [&](i64 query, int column) { return head.g(start + query, left + column); });
        weigh(head, attempt, dk, shares, head.queries - start, head.head_dim - left,
              [&](i64 query, int column) { return head.q(start + query, left + column); });
      }
    } while (retries(attempt, 2, nonfinite(dk) | nonfinite(dv)));
    drain(dk, first, head.keys, left, head.head_dim, store_k);
    drain(dv, first, head.keys, left, head.width, store_v);
  }

  template <class Store>
  INLINE void drain(Sums& sums, i64 first, i64 rows, i64 left, i64 columns, Store store) {
    sums.drain(staging, rows - first, columns - left,
               [&](int row, int column, T sum) { store(first + row, left + column, sum); });
  }
};

template <class T, class Q, class K, class V, class Score, class Visible, class Dropout, class G,
          class Mean, class Peak, class Total>
struct Head {
  i64 queries, keys, head_dim, width;
  T scale, empty;
  Q q;
  K k;
  V v;
  Score score;
  Visible visible;
  Dropout dropout;
  G g;
  Mean mean;
  Peak peak;
  Total total;
};

template <class T, class... Functions>
INLINE Head<T, Functions...> head_of(i64 queries, i64 keys, i64 head_dim, i64 width, T scale, T empty,
                                     Functions... functions) {
  return {queries, keys, head_dim, width, scale, empty, functions...};
}
