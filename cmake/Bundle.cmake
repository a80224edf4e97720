# Most of a small program's build time goes to the headers, so the tests build many programs as one, ${name}.cpp: each in a namespace of its
# own, and chosen by the name that it is started under.

function(slimgrad_bundle name)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}.d)
  file(MAKE_DIRECTORY ${folder})
  foreach(source IN LISTS ARGN)
    get_filename_component(program ${source} NAME_WE)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
    file(STRINGS ${source} lines REGEX "^#include")
    list(APPEND includes ${lines})
    string(APPEND bodies "namespace program_${program} {\n#include \"${source}\"\n}\n")
    string(APPEND choices "  if (name == \"${program}\") return program_${program}::main(argc, argv);\n")
    file(CREATE_LINK ../${name} ${folder}/${program} SYMBOLIC)
  endforeach()
  list(REMOVE_DUPLICATES includes)
  list(JOIN includes "\n" includes)
  file(CONFIGURE OUTPUT ${name}.cpp @ONLY CONTENT [[
#include <filesystem>
#include <iostream>
@includes@
@bodies@
int main(int argc, char** argv) try {
  const std::string name = std::filesystem::path(argv[0]).filename();
@choices@  return 2;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
]])
endfunction()
