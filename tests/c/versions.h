/* Structures as programs built against other versions of the header would pass them. */
#include <sys/mman.h>

/* A copy of a structure that starts with its size, cut or padded with zeros to `size` bytes. Reading
 * past its end faults. */
static inline void *resized(const void *structure, uint32_t size)
{
    size_t room = 1 << 16;
    char *pages = mmap(NULL, 2 * room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && !mprotect(pages + room, room, PROT_NONE));
    uint32_t whole = *(const uint32_t *)structure;
    return memcpy(memcpy(pages + room - size, structure, size < whole ? size : whole), &size, sizeof size);
}

/* From a header that ended before `field`. */
#define OLDER(structure, field) resized(&(structure), offsetof(__typeof__(structure), field))

/* From a header with 16 more bytes, of which the program has set the last to `last`. */
static inline void *newer(const void *structure, char last)
{
    uint32_t size = *(const uint32_t *)structure + 16;
    char *bytes = resized(structure, size);
    bytes[size - 1] = last;
    return bytes;
}
