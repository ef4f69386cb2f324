# find_package(aqlite) gives three targets:
#   aqlite::aqlite          the static library
#   aqlite::hsa-runtime64   the drop-in shared library
#   aqlite::headers         the headers alone, for a tool
if(TARGET aqlite::aqlite)
    return()
endif()

include(CMakeFindDependencyMacro)
find_dependency(Threads)
get_filename_component(_aqlite_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(aqlite::aqlite STATIC IMPORTED)
set_target_properties(aqlite::aqlite PROPERTIES
    IMPORTED_LOCATION "${_aqlite_prefix}/lib/libaqlite.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_aqlite_prefix}/include"
    INTERFACE_LINK_LIBRARIES Threads::Threads)

add_library(aqlite::hsa-runtime64 SHARED IMPORTED)
set_target_properties(aqlite::hsa-runtime64 PROPERTIES
    IMPORTED_LOCATION "${_aqlite_prefix}/lib/aqlite/libhsa-runtime64.so.1"
    IMPORTED_SONAME libhsa-runtime64.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_aqlite_prefix}/include")

add_library(aqlite::headers INTERFACE IMPORTED)
set_target_properties(aqlite::headers PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_aqlite_prefix}/include")

unset(_aqlite_prefix)
