# The libraries that only the build needs. They come from the system if it has them, else from the
# copies in a source distribution, else from Debian's source packages, else from their own sites.
set(QUANTJIT_VENDOR_DIR "${PROJECT_SOURCE_DIR}/vendor")

function(quantjit_fetch_from_debian package sha256 folder suite)
  set(is_debian_12)
  if(EXISTS /etc/os-release)
    file(STRINGS /etc/os-release is_debian_12 REGEX "^VERSION_CODENAME=bookworm$")
  endif()
  if(is_debian_12)
    message(STATUS "Fetching ${package} from Debian's source package")
    execute_process(COMMAND bash "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/fetch-debian-source"
                            ${package} ${sha256} "${folder}" ${suite} ERROR_VARIABLE reason)
    message(VERBOSE "${reason}") # There is another way, so this is no error.
  endif()
endfunction()

# Makes the folder in `dir_variable` hold the package's source, or points the variable to one that
# does. Such a folder has a subfolder called `marker`. SUITE names another release of Debian.
function(quantjit_fetch_source dir_variable package sha256 site revision marker)
  cmake_parse_arguments(PARSE_ARGV 6 arg "" SUITE "")
  set(folder "${${dir_variable}}")
  if(NOT EXISTS "${folder}/${marker}" AND EXISTS "${QUANTJIT_VENDOR_DIR}/${package}/${marker}")
    set(folder "${QUANTJIT_VENDOR_DIR}/${package}")
  endif()
  if(NOT EXISTS "${folder}/${marker}")
    quantjit_fetch_from_debian(${package} ${sha256} "${folder}" "${arg_SUITE}")
  endif()
  if(NOT EXISTS "${folder}/${marker}")
    message(STATUS "Fetching ${package} from ${site}")
    # Git checks the contents against the revision's hash. Without it, the archive will do.
    find_package(Git QUIET)
    set(source URL "${site}/archive/${revision}.tar.gz")
    if(GIT_FOUND)
      set(source GIT_REPOSITORY "${site}.git" GIT_TAG ${revision})
    endif()
    include(FetchContent)
    # Only the sources are wanted, not its CMake project.
    FetchContent_Declare(quantjit_${package}_source ${source} SOURCE_SUBDIR none)
    FetchContent_MakeAvailable(quantjit_${package}_source)
    set(folder "${quantjit_${package}_source_SOURCE_DIR}")
  endif()
  set(${dir_variable} "${folder}" PARENT_SCOPE)
endfunction()

# Defines NAME::NAME. The arguments after `version` are those of quantjit_fetch_source.
function(quantjit_find_headers name version)
  if(NOT TARGET ${name}::${name})
    find_package(${name} ${version} QUIET)
  endif()
  if(NOT TARGET ${name}::${name})
    set(dir "${PROJECT_BINARY_DIR}/${name}")
    quantjit_fetch_source(dir ${ARGN} include)
    add_library(${name}::${name} INTERFACE IMPORTED)
    target_include_directories(${name}::${name} INTERFACE "${dir}/include")
  endif()
endfunction()

function(quantjit_find_json)
  quantjit_find_headers(nlohmann_json 3.11 nlohmann-json3
    d69f9deb6a75e2580465c6c4c5111b89c4dc2fa94e3a85fcd2ffcd9a143d9273 https://github.com/nlohmann/json v3.11.2)
endfunction()

function(quantjit_find_cli11)
  quantjit_find_headers(CLI11 2.1 cli11
    8143d20b688e98ccce8e24562d3b68e5f47c12e896c42c7ca8553dbde5bed55d https://github.com/CLIUtils/CLI11 v2.1.2)
endfunction()
