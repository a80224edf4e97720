# Tests that mpirun starts several times on this machine.

# Open MPI would otherwise refuse root, and more ranks than cores. It keeps memory to the end, so leaks are not sought.
set(ranks_environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1
  OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo OMP_NUM_THREADS=1 ASAN_OPTIONS=detect_leaks=0)

function(slimgrad_add_ranks_test name ranks)
  if(TARGET slimgrad::mpi)
    add_test(NAME ${name} COMMAND ${printing_status} ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} ${ARGN})
  else()
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: it needs MPI")
  endif()
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${ranks_environment}" TIMEOUT 600 SKIP_REGULAR_EXPRESSION "Skipped: ")
endfunction()
