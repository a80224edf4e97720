cmake_minimum_required(VERSION 3.21)
project(slimgrad VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Header-only autograd that trains in little more memory than the weights")

option(SLIMGRAD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SLIMGRAD_EXAMPLES "Build the examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(SLIMGRAD_INSTALL "Generate the install rules" ${PROJECT_IS_TOP_LEVEL})
option(SLIMGRAD_OPENMP "Use OpenMP if the compiler has it" ON)
option(SLIMGRAD_NVCC "Build this project's own programs with nvcc, for the GPU too" OFF)
option(SLIMGRAD_NATIVE "Build this project's own programs with -march=native" ON)
option(SLIMGRAD_WERROR "Treat warnings in this project's own programs as errors" OFF)

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)

add_library(slimgrad INTERFACE)
add_library(slimgrad::slimgrad ALIAS slimgrad)
target_compile_features(slimgrad INTERFACE cxx_std_20)
target_include_directories(slimgrad INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# The installed package finds these again on the machine that uses it; see cmake/slimgradConfig.cmake.in.
slimgrad_require_eigen()
find_package(Threads REQUIRED)
target_link_libraries(slimgrad INTERFACE $<BUILD_INTERFACE:Eigen3::Eigen> $<BUILD_INTERFACE:Threads::Threads>)
if(SLIMGRAD_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(slimgrad INTERFACE $<BUILD_INTERFACE:OpenMP::OpenMP_CXX>)
  endif()
endif()

if(SLIMGRAD_NVCC)
  enable_language(CUDA)
endif()
include(cmake/slimgradCuda.cmake)
include(cmake/slimgradMpi.cmake)

if(SLIMGRAD_INSTALL)
  include(cmake/Install.cmake)
endif()

if(SLIMGRAD_TESTS OR SLIMGRAD_EXAMPLES)
  include(cmake/Programs.cmake)
endif()
if(SLIMGRAD_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(SLIMGRAD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
