# Defines slimgrad::cuda if the CUDA toolkit is there. Both the source tree and the installed package use this file.
if(NOT TARGET CUDA::cublas)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(TARGET slimgrad::cuda OR NOT TARGET CUDA::cublas)
  return()
endif()

# A .cu file compiles CPU kernels too, so nvcc's host compiler
# gets the instruction set and the threads that the C++ files have.
string(TOUPPER "${CMAKE_BUILD_TYPE}" slimgrad_build_type)
separate_arguments(slimgrad_host_flags NATIVE_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${slimgrad_build_type}}")
list(FILTER slimgrad_host_flags INCLUDE REGEX "^-[mO]")
if(OpenMP_CXX_FOUND AND (NOT DEFINED SLIMGRAD_OPENMP OR SLIMGRAD_OPENMP))
  list(APPEND slimgrad_host_flags -fopenmp)
endif()
list(TRANSFORM slimgrad_host_flags PREPEND "-Xcompiler=")

add_library(slimgrad::cuda INTERFACE IMPORTED GLOBAL)
target_link_libraries(slimgrad::cuda INTERFACE slimgrad::slimgrad)
# By path, because the toolkit's own targets are seen only in the folder that found them.
get_target_property(slimgrad_cublas CUDA::cublas IMPORTED_LOCATION)
get_target_property(slimgrad_cublaslt CUDA::cublasLt IMPORTED_LOCATION)
target_link_libraries(slimgrad::cuda INTERFACE ${slimgrad_cublas} ${slimgrad_cublaslt})
target_compile_definitions(slimgrad::cuda INTERFACE SLIMGRAD_CUBLASLT $<$<COMPILE_LANGUAGE:CUDA>:EIGEN_NO_CUDA>)
# CMake 3.25 rejects CUDA_STANDARD 20. A kernel that calls a host function, constexpr or not, would only get a
# warning, and compute nonsense.
target_compile_options(slimgrad::cuda INTERFACE
  "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;-Werror=cross-execution-space-call;-diag-error=20013,20015;${slimgrad_host_flags}>")

unset(slimgrad_build_type)
unset(slimgrad_host_flags)
unset(slimgrad_cublas)
unset(slimgrad_cublaslt)
