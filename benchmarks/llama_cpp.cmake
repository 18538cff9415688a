# Shortens the build of llama-cpp-python, which would add libraries that the benchmarks never load.
# It forces the first into CMake's cache, so only a plain variable can turn it off.
set(LLAMA_BUILD_COMMON OFF)
set(LLAVA_BUILD OFF)
