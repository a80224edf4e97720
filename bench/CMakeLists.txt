slimgrad_add_program(bench_steps steps.cpp)
if(TARGET slimgrad::mpi AND NOT SLIMGRAD_NVCC)
  slimgrad_add_program(bench_ranks ranks.cpp)
  target_link_libraries(bench_ranks PRIVATE slimgrad::mpi)
endif()

if(NOT SLIMGRAD_NVCC)
  slimgrad_add_program(bench_budget budget.cpp)
  slimgrad_add_program(bench_profile profile.cpp)
  slimgrad_add_program(bench_gemm gemm.cpp)
  # Eigen's own product, which this one compares with, can take minutes to compile.
  set_target_properties(bench_gemm PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
