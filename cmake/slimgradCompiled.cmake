# Defines slimgrad::compiled, from the sources in slimgrad_sources. Both the source tree and the installed package use this
# file, so the engine is built by the project that links it, with that project's compiler, and only if it does.
if(TARGET slimgrad::compiled)
  return()
endif()

option(SLIMGRAD_DISPATCH "Give slimgrad::compiled kernels for AVX2, AVX-512 and AVX-512 BF16, to choose from at run time" ON)
set(SLIMGRAD_ENGINE_FLAGS "-O2;-ftree-vectorize" CACHE STRING "What slimgrad::compiled adds to the flags of every build type")
mark_as_advanced(SLIMGRAD_ENGINE_FLAGS)

function(slimgrad_add_engine_objects name)
  cmake_parse_arguments(PARSE_ARGV 1 own "" "" "SOURCES;FLAGS")
  list(TRANSFORM own_SOURCES PREPEND ${slimgrad_sources}/)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${own_SOURCES})
  target_link_libraries(${name} PRIVATE slimgrad::slimgrad ${json})
  target_compile_definitions(${name} PRIVATE ${definitions})
  target_compile_options(${name} PRIVATE ${SLIMGRAD_ENGINE_FLAGS} ${own_FLAGS} -fno-lto -ffunction-sections
    $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden UNITY_BUILD OFF)
  set(parts ${parts} ${name} PARENT_SCOPE)
endfunction()

function(slimgrad_add_compiled)
  set(definitions SLIMGRAD_COMPILED)
  set(sources training.cpp ops.cpp profile.cpp)
  # find_package would make a target, which would clash with one that the project makes later.
  find_path(SLIMGRAD_JSON_INCLUDE_DIR nlohmann/json.hpp)
  set(json "")
  if(TARGET nlohmann_json::nlohmann_json)
    set(json nlohmann_json::nlohmann_json)
  elseif(SLIMGRAD_JSON_INCLUDE_DIR)
    set(json slimgrad_json)
    add_library(${json} INTERFACE IMPORTED)
    target_include_directories(${json} INTERFACE ${SLIMGRAD_JSON_INCLUDE_DIR})
  endif()
  if(json)
    list(APPEND definitions SLIMGRAD_COMPILED_IO)
    list(APPEND sources io.cpp)
  endif()

  set(can_seal FALSE)
  if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" AND CMAKE_OBJCOPY)
    # With clang, CMAKE_LINKER may be an LLD that is too old for this option. GNU ld has it.
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-prog-name=ld.bfd OUTPUT_VARIABLE bfd OUTPUT_STRIP_TRAILING_WHITESPACE)
    foreach(candidate IN ITEMS ${CMAKE_LINKER} ${bfd})
      execute_process(COMMAND ${candidate} --help OUTPUT_VARIABLE help ERROR_QUIET)
      if(NOT can_seal AND help MATCHES "--force-group-allocation")
        set(can_seal TRUE)
        set(linker ${candidate})
      endif()
    endforeach()
  endif()

  # From the narrowest instruction set to the widest.
  set(parts "")
  slimgrad_add_engine_objects(slimgrad_baseline SOURCES ${sources})
  if(SLIMGRAD_DISPATCH AND can_seal AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
    set(avx2 -O3 -mavx2 -mfma)
    set(avx512 ${avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
    slimgrad_add_engine_objects(slimgrad_avx2 SOURCES kernels.cpp FLAGS ${avx2})
    slimgrad_add_engine_objects(slimgrad_avx512 SOURCES kernels.cpp FLAGS ${avx512})
    slimgrad_add_engine_objects(slimgrad_avx512_bf16 SOURCES bfloat16_kernels.cpp FLAGS ${avx512} -mavx512bf16)
  endif()
  list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)

  if(can_seal)
    # A linker keeps one copy of each inline function. Left to itself it could give the engine an unoptimised copy from the
    # user's file, or give that file a copy with AVX-512. So the objects are first linked into one, where the narrowest
    # copy wins because it comes first. Then only entry points, the choices of kernels and type information stay visible.
    # So does the flag by which clang's AddressSanitizer registers a program's globals only once.
    # The kernels offer themselves before the user's static objects are constructed.
    set(sealed ${CMAKE_CURRENT_BINARY_DIR}/slimgrad_engine$<CONFIG>.o)
    add_custom_command(OUTPUT ${sealed} DEPENDS ${parts} ${objects} COMMAND_EXPAND_LISTS VERBATIM
      COMMAND ${linker} -r --force-group-allocation ${objects} -o ${sealed}.whole
      COMMAND ${CMAKE_OBJCOPY} --wildcard -G _ZN8slimgrad6detail6engine* -G _ZN8slimgrad6detail10best_build* -G _ZT[IS]*
        -G ___asan_globals_registered --rename-section .init_array=.init_array.01000 ${sealed}.whole ${sealed})
    set(objects ${sealed})
  endif()
  add_library(slimgrad_engine STATIC EXCLUDE_FROM_ALL ${objects})
  set_target_properties(slimgrad_engine PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(slimgrad_engine INTERFACE slimgrad::slimgrad)  # So that OpenMP is linked after it.

  # Imported, so that a library that links it can be exported.
  add_library(slimgrad::compiled INTERFACE IMPORTED GLOBAL)
  target_link_libraries(slimgrad::compiled INTERFACE slimgrad_engine slimgrad::slimgrad)
  target_compile_definitions(slimgrad::compiled INTERFACE ${definitions})
  target_precompile_headers(slimgrad::compiled INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:<slimgrad/slimgrad.hpp$<ANGLE-R>>")
endfunction()

slimgrad_add_compiled()
