# Compiles a kernel's CUDA C for the host, unless that is done already, and prints the library's path.
# Usage: compile.sh KEY FUNCTION...     With no arguments, it precompiles the shim.
set -eu
here=$(dirname "$0")

# Contraction is off so that results are the same on every CPU. ThreadSanitizer is the one that
# reports every access: AddressSanitizer skips a write that follows a read of the same address.
compile() {
  ${CXX:-g++} -std=c++17 -O1 -fPIC -pipe -w -ffp-contract=off -fno-strict-aliasing -fno-math-errno \
    -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-asynchronous-unwind-tables \
    -U_FORTIFY_SOURCE -fno-stack-protector \
    -fsanitize=thread --param=tsan-instrument-func-entry-exit=0 \
    -fsanitize=bounds,alignment,integer-divide-by-zero,shift-exponent,signed-integer-overflow \
    -fno-sanitize-recover=undefined "$@"
}

if [ $# = 0 ]; then
  compile -x c++-header "$here/shim.h" -o "$here/shim.h.gch"
  exit
fi

key=$1
shift
source=${GRAPHCORE_CACHE_DIR:?the stand-in needs it to find the sources}/kernels/$key.cu
# A key is a hash of the source.
library=$here/kernels/$key.so

if [ ! -e "$library" ]; then
  # The namespaces keep its names apart from the C library's, and let unused functions be dropped.
  {
    printf 'namespace { namespace generated {\n#include "%s"\n} }\n' "$source"
    printf 'STAND_IN_EXPORT(%s)\n' "$@"
  } | compile -include "$here/shim.h" -x c++ - -x none -shared -nostdlib -Wl,--wrap=memcpy \
    -Wl,-Bsymbolic -Wl,-z,noseparate-code "$here/libcuda.so.1" -o "$library.$$"
  mv "$library.$$" "$library"
fi
printf %s "$library"
