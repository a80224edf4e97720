# Each dependency is taken from the system if it is there, and otherwise fetched at a pinned release.
include(FetchContent)

# Fetches a header-only project without running its own CMake files. A last argument is its folder of headers.
macro(slimgrad_fetch_headers name target repository tag)
  message(STATUS "slimgrad: ${name} was not found, so ${tag} is fetched from ${repository}")
  FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON SOURCE_SUBDIR no-cmake)
  FetchContent_MakeAvailable(${name})
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} INTERFACE ${${name}_SOURCE_DIR}/${ARGN})
endmacro()

macro(slimgrad_require_eigen)
  if(NOT TARGET Eigen3::Eigen)
    # No version is asked for, because Eigen 5 calls itself incompatible with a request for 3.4.
    find_package(Eigen3 QUIET NO_MODULE)
    if(Eigen3_FOUND AND Eigen3_VERSION VERSION_LESS 3.4)
      message(FATAL_ERROR "slimgrad needs Eigen 3.4 or later but found ${Eigen3_VERSION} in ${Eigen3_DIR}. "
        "Set Eigen3_DIR to a newer one, or CMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON to have one fetched.")
    endif()
  endif()
  if(NOT TARGET Eigen3::Eigen)
    slimgrad_fetch_headers(eigen Eigen3::Eigen https://gitlab.com/libeigen/eigen.git 3.4.0)
  endif()
endmacro()

macro(slimgrad_require_doctest)
  find_package(doctest 2.4 QUIET NO_MODULE)
  if(NOT TARGET doctest::doctest)
    slimgrad_fetch_headers(doctest doctest::doctest https://github.com/doctest/doctest.git v2.4.11)
  endif()
endmacro()

macro(slimgrad_require_json)
  find_package(nlohmann_json 3.9 QUIET NO_MODULE)
  if(NOT TARGET nlohmann_json::nlohmann_json)
    slimgrad_fetch_headers(json nlohmann_json::nlohmann_json https://github.com/nlohmann/json.git v3.11.3 single_include)
  endif()
endmacro()
