// Makes the calls on standard input, and writes their outputs and then the state. Each call is its
// dims and then its inputs. Every buffer ends at a page that may not be touched, since the sanitizer
// sees what the model asks of the C library, but not what its kernels do.

#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(status) ((status) ? (fputs(gx_m_error(), stderr), exit(3)) : (void)0)

static gx_output fenced(size_t bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (bytes + page - 1) / page * page;
  char *pages = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED || (room && mprotect(pages + page, room, PROT_READ | PROT_WRITE)))
    abort();
  memset(pages + page, 0xff, room);
  return (gx_output){pages + page + room - bytes, bytes};
}

static void take(void *to, size_t bytes) {
  if (fread(to, 1, bytes, stdin) != bytes) abort();
}

int main(int argc, char **argv) {
  gx_m_model *model;
  gx_tensor tensor;
  if (argc != 3) abort();
  CHECK(gx_m_create(argv[1], 0, &model));
  for (int call = 0; call < atoi(argv[2]); call++) {
    int64_t dims[GX_M_DIMS + 1];
    gx_input inputs[GX_M_INPUTS + 1];
    gx_output outputs[GX_M_OUTPUTS + 1];
    take(dims, GX_M_DIMS * sizeof *dims);
    for (int at = 0; at < GX_M_INPUTS; at++) {
      CHECK(gx_m_describe_input(at, dims, &tensor));
      gx_output buffer = fenced(tensor.bytes);
      take(buffer.data, buffer.bytes);
      inputs[at] = (gx_input){buffer.data, buffer.bytes};
    }
    for (int at = 0; at < GX_M_OUTPUTS; at++) {
      CHECK(gx_m_describe_output(at, dims, &tensor));
      outputs[at] = fenced(tensor.bytes);
    }
    size_t bytes;
    CHECK(gx_m_scratch_bytes(model, dims, &bytes));
    gx_output scratch = fenced(bytes);
    CHECK(gx_m_run(model, dims, inputs, outputs, call % 2 ? NULL : &scratch));
    for (int at = 0; at < GX_M_OUTPUTS; at++) fwrite(outputs[at].data, 1, outputs[at].bytes, stdout);
  }
  for (int at = 0; at < GX_M_STATES; at++) {
    CHECK(gx_m_describe_state(at, &tensor));
    void *value = malloc(tensor.bytes);
    CHECK(gx_m_read_state(model, at, value, tensor.bytes));
    CHECK(gx_m_write_state(model, at, value, tensor.bytes));
    fwrite(value, 1, tensor.bytes, stdout);
    free(value);
  }
  gx_m_destroy(model);
  return 0;
}
