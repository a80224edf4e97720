# Runs each example, and checks what it prints.
function(expect name pattern)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "${pattern}")
endfunction()

if(SLIMGRAD_NVCC)
  expect(gpu_or_clear_error "11  0\\.11[0-9]* +240 +0 +20\n|error: there is no GPU to use" optimizer_in_backward --device cuda)
  expect(cpu_under_nvcc "11  0\\.11[0-9]* +240 +0 +20\n" optimizer_in_backward)
  return()
endif()

expect(needs_nvcc "error: this program was built without nvcc" optimizer_in_backward --device cuda)
expect(memory_policies "Recompute, InBackward[^\n]* 0\\.[67][0-9]* -> 0\\.[0-5]" memory_policies --width 4096 --steps 9)
expect(optimizer_in_backward " 1  0\\.18[0-9]* +240 +0 +20\n.*11  0\\.11[0-9]* +240 +0 +20\nlive bytes at the end: 0" optimizer_in_backward)
expect(extending "step 400   loss 0\\.00" extending)
expect(peak_is_resident "is (9[7-9]|10[0-2])\\.[0-9]% of the resident" bench_profile --pairs 0)
expect(bad_option "error: --width is '-3' but must be a whole number" memory_policies --width -3)

if(ZLIB_FOUND)
  expect(fashion_mnist_missing "error: .*no such file" fashion_mnist --data ${CMAKE_CURRENT_BINARY_DIR}/nowhere)
  expect(fashion_mnist "epoch 5/5[^\n]*test accuracy (8[89]|9[0-9])\\." fashion_mnist)
  set_tests_properties(fashion_mnist PROPERTIES SKIP_REGULAR_EXPRESSION "no such file")
endif()
