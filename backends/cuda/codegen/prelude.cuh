// The dtypes and the elementwise ops. Every op is total: no operand makes it trap.

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS) void

constexpr int THREADS = 256, WARP = 32;

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// These are only stored. In a register they are a bool, or an f32 rounded to their precision.
struct flag {
  u8 bits;
};
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <class A, class B> constexpr bool is = false;
template <class A> constexpr bool is<A, A> = true;
template <class T> constexpr bool is_float = is<T, f32> || is<T, f64>;
template <class T> constexpr bool is_signed = T(-1) < T(0);

template <class To, class From> INLINE To bit_cast(From x) {
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}

#ifdef __CUDACC__
INLINE f32 half_to_float(u16 x) {
  f32 y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
  return y;
}
INLINE u16 float_to_half(f32 x) {
  u16 y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));
  return y;
}
INLINE u16 double_to_half(f64 x) {
  u16 y;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y) : "d"(x));
  return y;
}
#endif

template <class T> INLINE T decode(T x) { return x; }
INLINE bool decode(flag x) { return x.bits != 0; }
INLINE f32 decode(f16 x) { return half_to_float(x.bits); }
INLINE f32 decode(bf16 x) { return bit_cast<f32>(u32(x.bits) << 16); }

// Halves round to the nearest. A float that an integer cannot hold saturates, and NaN becomes 0.
template <class To, class From> INLINE To encode(From x) {
  if constexpr (is<To, flag>) {
    return {u8(x != 0)};
  } else if constexpr (is<To, f16>) {
    return {is<From, f64> ? double_to_half(f64(x)) : float_to_half(f32(x))};
  } else if constexpr (is<To, bf16>) {
    const u32 bits = bit_cast<u32>(f32(x));
    return {u16(x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (is_float<From> && !is_float<To>) {
    constexpr To high = To(~0ull >> (64 - 8 * sizeof(To) + is_signed<To>)), low = To(~high);
    return x != x ? To(0) : x >= From(high) ? high : x <= From(low) ? low : To(x);
  } else {
    return To(x);
  }
}

template <class To, class From> INLINE auto convert(From x) { return decode(encode<To>(x)); }

namespace op {

#define FROM_LIBRARY(name, call)                                                            \
  template <class... Rest> INLINE f32 name(f32 x, Rest... y) { return ::call##f(x, y...); } \
  template <class... Rest> INLINE f64 name(f64 x, Rest... y) { return ::call(x, y...); }
#define LIBRARY(name) FROM_LIBRARY(name, name)
LIBRARY(floor)
LIBRARY(ceil)
LIBRARY(rint)
LIBRARY(trunc)
LIBRARY(sqrt)
LIBRARY(erf)
LIBRARY(erfc)
LIBRARY(exp)
LIBRARY(exp2)
LIBRARY(expm1)
LIBRARY(log)
LIBRARY(log2)
LIBRARY(log10)
LIBRARY(log1p)
LIBRARY(sin)
LIBRARY(cos)
LIBRARY(tan)
LIBRARY(asin)
LIBRARY(acos)
LIBRARY(atan)
LIBRARY(atan2)
LIBRARY(sinh)
LIBRARY(cosh)
LIBRARY(tanh)
LIBRARY(asinh)
LIBRARY(acosh)
LIBRARY(atanh)
LIBRARY(fabs)
LIBRARY(fmod)
LIBRARY(copysign)
LIBRARY(pow)
FROM_LIBRARY(fused, fma)

// Integers wrap around, which C++ promises only of unsigned ones.
#define WRAPPING(name, operator)               \
  template <class T> INLINE T name(T a, T b) { \
    if constexpr (is_float<T>)                 \
      return a operator b;                     \
    else                                       \
      return T(u64(a) operator u64(b));        \
  }
WRAPPING(add, +)
WRAPPING(sub, -)
WRAPPING(mul, *)

template <class T> INLINE T multiply_add(T a, T b, T c) {
  if constexpr (is_float<T>)
    return fused(a, b, c);
  else
    return add(mul(a, b), c);
}

template <class T> INLINE T copy(T x) { return x; }
template <class T> INLINE T neg(T x) {
  if constexpr (is_float<T>)
    return -x;
  else
    return sub(T(0), x);
}
template <class T> INLINE T abs(T x) {
  if constexpr (is_float<T>)
    return fabs(x);
  else
    return x < 0 ? neg(x) : x;
}
template <class T> INLINE T sign(T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : abs(x); }
template <class T> INLINE T div(T a, T b) { return a / b; }
template <class T> INLINE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> INLINE T where(bool condition, T a, T b) { return condition ? a : b; }
template <class T> INLINE bool equal(T a, T b) { return a == b; }
template <class T> INLINE bool not_equal(T a, T b) { return a != b; }
template <class T> INLINE bool less(T a, T b) { return a < b; }
template <class T> INLINE bool less_equal(T a, T b) { return a <= b; }
template <class T> INLINE T not_(T x) { return T(~x); }
INLINE bool not_(bool x) { return !x; }
template <class T> INLINE T and_(T a, T b) { return T(a & b); }
template <class T> INLINE T or_(T a, T b) { return T(a | b); }
template <class T> INLINE T xor_(T a, T b) { return T(a ^ b); }
template <class T> INLINE T shift_left(T x, T by) {
  return u64(by) < 8 * sizeof(T) ? T(u64(x) << by) : T(0);
}
template <class T> INLINE T shift_right(T x, T by) {
  return T(u64(by) < 8 * sizeof(T) ? x >> by : x >> (8 * sizeof(T) - 1) >> 1);
}

// The remainder has the sign of the divisor, and the quotient rounds down.
template <class T> INLINE T mod(T a, T b) {
  T rest;
  if constexpr (is_float<T>) {
    if ((rest = fmod(a, b)) == 0) return copysign(T(0), b);
  } else {
    if (b == 0 || (is_signed<T> && b == T(-1)) || (rest = T(a % b)) == 0) return 0;
  }
  return (rest < 0) != (b < 0) ? T(rest + b) : rest;
}

template <class T> INLINE T floor_div(T a, T b) {
  if constexpr (is_float<T>) {
    if (b == 0) return a / b;
    const T rest = fmod(a, b), near = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
    return near == 0 ? copysign(T(0), a / b) : floor(near) + T(near - floor(near) > T(0.5));
  } else {
    if (b == 0) return 0;
    if (is_signed<T> && b == T(-1)) return neg(a);
    return T(a / b - (a % b != 0 && (a < 0) != (b < 0)));
  }
}

template <class T> INLINE T power(T base, T exponent) {
  if constexpr (is_float<T>) {
    return pow(base, exponent);
  } else {
    if (exponent < 0 && base != 1 && base != T(-1)) return 0;
    T result = 1;
    for (u64 left = exponent < 0 ? exponent & 1 : exponent; left; left >>= 1) {
      if (left & 1) result = mul(result, base);
      base = mul(base, base);
    }
    return result;
  }
}

// Threefry-2x32 with 20 rounds.
INLINE u64 threefry(u64 key, u64 counter) {
  const u32 keys[] = {u32(key), u32(key >> 32), u32(key) ^ u32(key >> 32) ^ 0x1BD11BDAu};
  const int turns[] = {13, 15, 26, 6, 17, 29, 16, 24};
  u32 low = u32(counter) + keys[0], high = u32(counter >> 32) + keys[1];
#pragma unroll
  for (int round = 0; round < 20; ++round) {
    low += high;
    high = (high << turns[round % 8] | high >> (32 - turns[round % 8])) ^ low;
    if (const int block = round / 4 + 1; round % 4 == 3) {
      low += keys[block % 3];
      high += keys[(block + 1) % 3] + block;
    }
  }
  return low | u64(high) << 32;
}

}  // namespace op

// Division of sizes. With a divisor of 0 nothing is read, but this may be worked out beforehand.
INLINE i64 quotient(i64 a, i64 b) { return i64(u64(a) / u64(b > 0 ? b : 1)); }
INLINE i64 lesser(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 greater(i64 a, i64 b) { return a > b ? a : b; }

INLINE void fail(i64* status, i64 number, i64 value) {
  if (atomicCAS((u64*)status, 0, u64(number)) == 0) status[1] = value;
}

// Neighbouring elements, which move in one access if there are N of them and they are aligned.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];

  INLINE void load(const T* from, int count) {
    if (count >= N && u64(from) % alignof(Pack) == 0) {
      *this = *(const Pack*)from;
      return;
    }
#pragma unroll
    for (int lane = 0; lane < N; ++lane)
      if (lane < count) at[lane] = from[lane];
  }

  INLINE void store(T* to, int count) const {
    if (count >= N && u64(to) % alignof(Pack) == 0) {
      *(Pack*)to = *this;
      return;
    }
#pragma unroll
    for (int lane = 0; lane < N; ++lane)
      if (lane < count) to[lane] = at[lane];
  }
};

template <int BYTES> struct AtomicWord {
  using type = u32;
};
template <> struct AtomicWord<8> {
  using type = u64;
};

// Changes an element by swapping the word around it, until no other thread has come between.
template <class T, class Change> INLINE void atomic_change(T* place, Change change) {
  using Word = typename AtomicWord<sizeof(T)>::type;
  Word* word = (Word*)(u64(place) & ~u64(sizeof(Word) - 1));
  const int shift = u64(place) % sizeof(Word) * 8;
  const Word mask = ~Word(0) >> 8 * (sizeof(Word) - sizeof(T)) << shift;
  for (Word old = *word;;) {
    const T changed = encode<T>(change(decode(bit_cast<T>(old >> shift))));
    Word bits = 0;
    memcpy(&bits, &changed, sizeof changed);
    const Word wanted = (old & ~mask) | bits << shift;
    const Word found = wanted == old ? old : atomicCAS(word, old, wanted);
    if (found == old) return;
    old = found;
  }
}

// The float32 atomicAdd flushes subnormals to zero. A sum with a term of at least this size is
// never subnormal, and rounds to the same whether or not the other term is flushed.
constexpr f32 LEAST_UNFLUSHED = 0x1p-100f;

template <class T, class Value> INLINE void atomic_add(T* place, Value value) {
  if constexpr (is_float<T>) {
    if (is<T, f32> && value < LEAST_UNFLUSHED && value > -LEAST_UNFLUSHED)
      atomic_change(place, [=](Value old) { return old + value; });
    else
      atomicAdd(place, value);
  } else if constexpr (sizeof(T) == 8) {
    atomicAdd((u64*)place, u64(value));
  } else if constexpr (sizeof(T) == 4) {
    atomicAdd((u32*)place, u32(value));
  } else {
    atomic_change(place, [=](Value old) { return op::add(old, value); });
  }
}

#define ATOMIC(name)                                                                \
  template <class T, class Value> INLINE void atomic_##name(T* place, Value value) { \
    atomic_change(place, [=](Value old) { return op::name(old, value); });          \
  }
ATOMIC(mul)
ATOMIC(maximum)
ATOMIC(minimum)

INLINE void atomic_copy(i64* place, i64 value) { atomicExch((u64*)place, u64(value)); }
INLINE void atomic_maximum(i64* place, i64 value) { atomicMax(place, value); }

// The `x` of another lane: of `lane ^ distance`, or else of `lane - distance`.
template <bool BUTTERFLY, class T> INLINE T shuffle(T x, int distance) {
  u32 words[(sizeof x + 3) / 4] = {};
  memcpy(words, &x, sizeof x);
#pragma unroll
  for (u32& word : words)
    word = BUTTERFLY ? __shfl_xor_sync(~0u, word, distance) : __shfl_up_sync(~0u, word, distance);
  memcpy(&x, words, sizeof x);
  return x;
}
