# The libraries that only the build needs. They come from the system if it has them, else from
# Debian's source packages, else from their own repositories.

# Makes the folder in `dir_variable` hold the package's source, or points the variable to one that does.
function(quantjit_fetch_source dir_variable package sha256 repository tag)
  set(marker "${${dir_variable}}/CMakeLists.txt")
  if(NOT EXISTS "${marker}" AND EXISTS /etc/debian_version)
    message(STATUS "Fetching ${package} from Debian's source package")
    execute_process(COMMAND bash "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/fetch-debian-source"
                            ${package} ${sha256} "${${dir_variable}}")
  endif()
  if(NOT EXISTS "${marker}")
    message(STATUS "Fetching ${package} from its repository")
    include(FetchContent)
    FetchContent_Declare(quantjit_${package}_source GIT_REPOSITORY ${repository} GIT_TAG ${tag}
      SOURCE_SUBDIR none) # Only the sources are wanted, not its CMake project.
    FetchContent_MakeAvailable(quantjit_${package}_source)
    set(${dir_variable} "${quantjit_${package}_source_SOURCE_DIR}" PARENT_SCOPE)
  endif()
endfunction()

# Defines NAME::NAME. The arguments after `version` are those of quantjit_fetch_source.
function(quantjit_find_headers name version)
  if(NOT TARGET ${name}::${name})
    find_package(${name} ${version} QUIET)
  endif()
  if(NOT TARGET ${name}::${name})
    set(dir "${PROJECT_BINARY_DIR}/${name}")
    quantjit_fetch_source(dir ${ARGN})
    add_library(${name}::${name} INTERFACE IMPORTED)
    target_include_directories(${name}::${name} INTERFACE "${dir}/include")
  endif()
endfunction()

function(quantjit_find_json)
  quantjit_find_headers(nlohmann_json 3.11 nlohmann-json3
    d69f9deb6a75e2580465c6c4c5111b89c4dc2fa94e3a85fcd2ffcd9a143d9273 https://github.com/nlohmann/json.git v3.11.2)
endfunction()

function(quantjit_find_cli11)
  quantjit_find_headers(CLI11 2.1 cli11
    8143d20b688e98ccce8e24562d3b68e5f47c12e896c42c7ca8553dbde5bed55d https://github.com/CLIUtils/CLI11.git v2.1.2)
endfunction()
