// Several threads call two models at once: one with no state, and a counter.

#include "counter/model.h"
#include "product/model.h"

#include <cassert>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

enum { THREADS = 4, CALLS = 50, WIDTH = 96 };

static std::vector<float> product(gx_product_model *model, int64_t rows) {
  std::vector<float> x(rows * WIDTH), y(rows * WIDTH);
  for (size_t at = 0; at < x.size(); at++) x[at] = float(at % 7);
  gx_input input = {x.data(), x.size() * sizeof(float)};
  gx_output output = {y.data(), y.size() * sizeof(float)};
  assert(gx_product_run(model, &rows, &input, &output, nullptr) == GX_OK);
  return y;
}

int main() {
  gx_product_model *layers;
  gx_counter_model *counter;
  assert(gx_product_create("product/model.weights", 2, &layers) == GX_OK);
  assert(gx_counter_create("counter/model.weights", 2, &counter) == GX_OK);
  std::vector<std::thread> threads;
  for (int64_t own = 1; own <= THREADS; own++)
    threads.emplace_back([=, expected = product(layers, 100 * own)] {
      for (int call = 0; call < CALLS; call++) {
        int64_t wrong = -own;
        gx_tensor tensor;
        assert(gx_product_describe_input(0, &wrong, &tensor) == GX_BAD_SIZE);
        assert(product(layers, 100 * own) == expected);
        assert(gx_counter_run(counter, nullptr, nullptr, nullptr, nullptr) == GX_OK);
        assert(strstr(gx_product_error(), ("is " + std::to_string(wrong)).c_str()));
      }
    });
  for (auto &thread : threads) thread.join();

  gx_tensor tensor;
  assert(gx_counter_describe_state(GX_COUNTER_STATE_COUNT, &tensor) == GX_OK);
  std::vector<int32_t> counts(tensor.shape[0]);
  assert(gx_counter_read_state(counter, 0, counts.data(), tensor.bytes) == GX_OK);
  assert(counts == std::vector<int32_t>(counts.size(), THREADS * CALLS));
  gx_product_destroy(layers);
  gx_counter_destroy(counter);
  assert(gx_product_create("counter/model.weights", 0, &layers) == GX_WRONG_WEIGHTS && !layers);
}
