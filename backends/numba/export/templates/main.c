// Runs the model on raw files: one for each input, and then one for each output. A file holds a
// tensor's elements and nothing else, as NumPy's `tofile` writes them.

#define _POSIX_C_SOURCE 200809L

#include "model.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
  DIMS = GX_@@{NAME}_DIMS,
  INPUTS = GX_@@{NAME}_INPUTS,
  OUTPUTS = GX_@@{NAME}_OUTPUTS,
  UNKNOWN = -1
};

// Each array has a spare last element, since C has no empty ones.
static const char *const dim_names[DIMS + 1] = {@@{dim_names}NULL};
static int64_t dims[DIMS + 1] = {@@{only_sizes}0};
static gx_input inputs[INPUTS + 1];
static gx_output outputs[OUTPUTS + 1];
static gx_@@{name}_model *model;

// The inputs whose bytes are a factor times some dims. Their files' lengths give those.
static const struct product {
  int input;
  int64_t factor;
  int count, dims[@@max_rank];
} products[] = {
@@{products}    {UNKNOWN, 0, 0, {0}},
};

static void quit(int code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("error: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(code);
}

static void check(gx_status status) {
  if (status != GX_OK) quit(1, "%s", gx_@@{name}_error());
}

static void *resized(void *memory, size_t bytes) {
  if (!(memory = realloc(memory, bytes + 1))) quit(1, "cannot allocate %zu bytes", bytes);
  return memory;
}

static int64_t number(const char *text) {
  char *end;
  errno = 0;
  long long value = strtoll(text, &end, 10);
  if (errno || end == text || *end || value < 0) quit(2, "'%s' is not a number from 0 up", text);
  return value;
}

static gx_input read_file(const char *path) {
  FILE *file = fopen(path, "rb");
  char *data = NULL;
  size_t bytes = 0;
  for (size_t room = 1 << 16; file && !feof(file) && !ferror(file); room *= 2) {
    data = resized(data, room);
    bytes += fread(data + bytes, 1, room - bytes, file);
  }
  if (!file || ferror(file)) quit(1, "cannot read %s: %s", path, strerror(errno));
  fclose(file);
  return (gx_input){data, bytes};
}

static void write_file(const char *path, gx_output output) {
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(output.data, 1, output.bytes, file) != output.bytes || fclose(file))
    quit(1, "cannot write %s: %s", path, strerror(errno));
}

static void set_dim(const char *argument) {
  const char *equals = strrchr(argument, '=');
  for (int at = 0; equals && at < DIMS; at++) {
    size_t length = strlen(dim_names[at]);
    if (argument + length == equals && !memcmp(argument, dim_names[at], length)) {
      dims[at] = number(equals + 1);
      return;
    }
  }
  quit(2, "'%s' is not NAME=SIZE, for a dim that model.h lists", argument);
}

// Finds each dim that is the only unknown one of some input.
static void infer_dims(void) {
  for (int round = 0; round < DIMS; round++)
    for (const struct product *p = products; p->input != UNKNOWN; p++) {
      int unknowns = 0, unknown = 0;
      int64_t rest = (int64_t)inputs[p->input].bytes / p->factor;
      for (int at = 0; at < p->count; at++) {
        int64_t size = dims[p->dims[at]];
        if (size == UNKNOWN) unknowns += 1, unknown = p->dims[at];
        else if (size) rest /= size;
        else unknowns += 2; // An empty tensor says nothing of its other dims.
      }
      if (unknowns == 1) dims[unknown] = rest;
    }
  for (int at = 0; at < DIMS; at++)
    if (dims[at] == UNKNOWN) quit(2, "no file fixes a dim; add --dim '%s=SIZE'", dim_names[at]);
}

static void print_tensor(const gx_tensor *tensor) {
  printf("%s: %s[", tensor->name, tensor->dtype);
  for (int64_t axis = 0; axis < tensor->rank; axis++)
    printf("%s%lld", axis ? ", " : "", (long long)tensor->shape[axis]);
  puts("]");
}

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

// Returns the path of the weights that lie beside this program.
static const char *beside(const char *program) {
  static char own[4096], path[4200];
  if (readlink("/proc/self/exe", own, sizeof own - 1) > 0) program = own;
  const char *slash = strrchr(program, '/');
  snprintf(path, sizeof path, "%.*smodel.weights", slash ? (int)(slash + 1 - program) : 0, program);
  return path;
}

static void usage(const char *program) {
  fprintf(stderr,
          "usage: %s [--dim NAME=SIZE] [--weights FILE] [--threads N] [--calls N] FILE...\n"
          "It takes %d files of inputs, and then %d for outputs, in the order of model.h.\n",
          program, INPUTS, OUTPUTS);
  exit(2);
}

int main(int argc, char **argv) {
  const char *weights = beside(argv[0]), *files[INPUTS + OUTPUTS + 1] = {NULL};
  int64_t threads = 0, calls = 1;
  int count = 0;
  for (int at = 1; at < argc; at++) {
    const char *argument = argv[at];
    if (strncmp(argument, "--", 2) && count < INPUTS + OUTPUTS) files[count++] = argument;
    else if (++at == argc) usage(argv[0]);
    else if (!strcmp(argument, "--dim")) set_dim(argv[at]);
    else if (!strcmp(argument, "--weights")) weights = argv[at];
    else if (!strcmp(argument, "--threads")) threads = number(argv[at]);
    else if (!strcmp(argument, "--calls")) calls = number(argv[at]);
    else usage(argv[0]);
  }
  if (count < INPUTS + OUTPUTS || calls < 1) usage(argv[0]);

  gx_tensor tensor;
  for (int at = 0; at < INPUTS; at++) inputs[at] = read_file(files[at]);
  infer_dims();
  for (int at = 0; at < INPUTS; at++) {
    check(gx_@@{name}_describe_input(at, dims, &tensor));
    if (inputs[at].bytes != tensor.bytes)
      quit(1, "%s has %zu bytes, but the input '%s' has %zu at these dims", files[at],
           inputs[at].bytes, tensor.name, tensor.bytes);
  }
  for (int at = 0; at < OUTPUTS; at++) {
    check(gx_@@{name}_describe_output(at, dims, &tensor));
    outputs[at] = (gx_output){resized(NULL, tensor.bytes), tensor.bytes};
  }

  check(gx_@@{name}_create(weights, threads, &model));
  check(gx_@@{name}_run(model, dims, inputs, outputs, NULL));
  double start = milliseconds();
  for (int64_t call = 1; call < calls; call++)
    check(gx_@@{name}_run(model, dims, inputs, outputs, NULL));
  if (calls > 1) printf("%.4g ms a later call\n", (milliseconds() - start) / (calls - 1));
  gx_@@{name}_destroy(model);

  for (int at = 0; at < OUTPUTS; at++) {
    write_file(files[INPUTS + at], outputs[at]);
    check(gx_@@{name}_describe_output(at, dims, &tensor));
    print_tensor(&tensor);
    free(outputs[at].data);
  }
  for (int at = 0; at < INPUTS; at++) free((void *)inputs[at].data);
  return 0;
}
