/* Counts what the library has mapped. It needs the linker's `--wrap` for both calls. */
#include <stdatomic.h>
#include <sys/mman.h>

static atomic_size_t mapped_bytes;

typeof(mmap) __real_mmap;
typeof(munmap) __real_munmap;

void *__wrap_mmap(void *address, size_t size, int access, int flags, int file, off_t offset)
{
    void *mapped = __real_mmap(address, size, access, flags, file, offset);
    mapped_bytes += mapped == MAP_FAILED ? 0 : size;
    return mapped;
}

int __wrap_munmap(void *address, size_t size)
{
    mapped_bytes -= size;
    return __real_munmap(address, size);
}
