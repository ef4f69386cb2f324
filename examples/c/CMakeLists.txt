# cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(aqlite_examples C)

find_package(aqlite 0.1 REQUIRED)

foreach(example first_dispatch tracing_interceptor simulated_agent epoll)
    add_executable(${example} ${example}.c)
    target_link_libraries(${example} aqlite::aqlite)
endforeach()

# With libc linked in too, it needs no file at run time.
target_link_options(first_dispatch PRIVATE -static)

# The same program on the drop-in shared library.
add_executable(first_dispatch_shared first_dispatch.c)
target_link_libraries(first_dispatch_shared aqlite::hsa-runtime64)

# A tool needs only the headers.
add_library(profiler_tool MODULE profiler_tool.c)
set_target_properties(profiler_tool PROPERTIES PREFIX "")
target_link_libraries(profiler_tool aqlite::headers)
