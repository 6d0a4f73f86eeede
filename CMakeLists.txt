# Builds the C that `go build` compiles as a library of its own, for sanitizers and profilers,
# and the tests in csrc/tests. The exoc binary does not need CMake.
cmake_minimum_required(VERSION 3.20)
project(exoc LANGUAGES C)

set(EXOC_SANITIZE "" CACHE STRING "What to pass to -fsanitize, such as address,undefined or thread")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_options(-Wall -Wextra -Werror)
if(EXOC_SANITIZE)
  # gcc warns, with no flag to stop it, of each unrolled loop whose bound gains a check.
  add_compile_options($<$<C_COMPILER_ID:GNU>:-w>)
  add_compile_options(-O1 -g1 -fsanitize=${EXOC_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${EXOC_SANITIZE})
elseif(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O3)
endif()

# As in Go, a file's suffix names its architecture.
file(GLOB sources CONFIGURE_DEPENDS csrc/cpu/*.c csrc/gpu/*.c collective/*.c collective/rdma/*.c cuda/*.c metal/*.c)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER sources EXCLUDE REGEX "_amd64\\.c$")
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(FILTER sources EXCLUDE REGEX "_arm64\\.c$")
endif()

find_package(Threads REQUIRED)
add_library(exoc ${sources})
target_include_directories(exoc PUBLIC csrc/cpu collective)
target_link_libraries(exoc PUBLIC Threads::Threads m)

enable_testing()
add_executable(test_kernels csrc/tests/kernels.c csrc/tests/product.c csrc/tests/stack.c csrc/tests/attention.c
  csrc/tests/sparse.c csrc/tests/mixers.c csrc/tests/pictures.c csrc/tests/sample.c)
add_executable(test_collective csrc/tests/collective.c)
foreach(name kernels collective)
  target_link_libraries(test_${name} exoc)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
endforeach()
