// The model "@@name", for Linux on @@cpu.
// Link model.o with -lm -pthread. It is for this header, and for the model.weights beside it.

#ifndef GX_@@{NAME}_MODEL_H
#define GX_@@{NAME}_MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef GX_TYPES // All models share these.
#define GX_TYPES

// After any but GX_OK, the model's `error` function says what is wrong, and no state has changed.
typedef enum {
@@statuses
} gx_status;

// A tensor's elements, in row-major order and aligned to their size. A buffer may be longer than
// its tensor. One that a call writes may overlap no other. A bool is a byte, of 0 or 1.
typedef struct {
  const void *data;
  size_t bytes;
} gx_input;

typedef struct {
  void *data;
  size_t bytes;
} gx_output;

typedef struct {
  const char *name;  // In UTF-8.
  const char *dtype; // As NumPy names it, such as "float32".
  size_t bytes;
  int64_t rank;
  int64_t shape[@@max_rank];
} gx_tensor;

#endif

// The places in a `dims` array, and the sizes that each may have. If each has just one, `dims` may
// be NULL. Besides, a call needs:
@@constraints@@dims

@@inputs

@@outputs

// What calls update, and settings such as a learning rate.
@@state

typedef struct gx_@@{name}_model gx_@@{name}_model;

// Reads and checks a weights file, and starts the threads: so many, or for 0 one for each core.
// If it fails, `*model` is NULL.
gx_status gx_@@{name}_create(const char *weights, int64_t threads, gx_@@{name}_model **model);

// Ends the threads and frees everything. No call may be running. NULL is ignored.
void gx_@@{name}_destroy(gx_@@{name}_model *model);

// The message of the calling thread's last failure. It lasts until that thread's next.
const char *gx_@@{name}_error(void);

// Each describes one tensor, by its place in an enumeration above.
gx_status gx_@@{name}_describe_input(int64_t index, const int64_t *dims, gx_tensor *tensor);
gx_status gx_@@{name}_describe_output(int64_t index, const int64_t *dims, gx_tensor *tensor);
gx_status gx_@@{name}_describe_state(int64_t index, gx_tensor *tensor);

// Gives the memory that a call needs besides its inputs, its outputs and the weights.
gx_status gx_@@{name}_scratch_bytes(gx_@@{name}_model *model, const int64_t *dims, size_t *bytes);

// Computes the outputs, and updates the state. With NULL for `scratch`, the model keeps its own.
// Any threads may call at once; if the model has state to update, they take turns.
gx_status gx_@@{name}_run(gx_@@{name}_model *model, const int64_t *dims, const gx_input *inputs,
    const gx_output *outputs, const gx_output *scratch);

// Each copies one tensor of the state, between two calls.
gx_status gx_@@{name}_read_state(gx_@@{name}_model *model, int64_t index, void *to, size_t bytes);
gx_status gx_@@{name}_write_state(gx_@@{name}_model *model, int64_t index, const void *from,
    size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
