# A project of its own, which check.sh gives a cross compiler. It uses the headers alone, as a user's project would.
cmake_minimum_required(VERSION 3.21)
project(platforms LANGUAGES CXX)

set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)
add_subdirectory(${root} slimgrad)

add_executable(portable_suite portable_suite.cpp)
target_link_libraries(portable_suite PRIVATE slimgrad::slimgrad)
target_include_directories(portable_suite PRIVATE ${root}/tests ${root}/examples)
target_compile_definitions(portable_suite PRIVATE
  SLIMGRAD_TESTS_DIR="${root}/tests" SLIMGRAD_DISPATCHES=0 DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_compile_options(portable_suite PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Werror --param=ggc-min-heapsize=2000000)
target_link_options(portable_suite PRIVATE -static)
