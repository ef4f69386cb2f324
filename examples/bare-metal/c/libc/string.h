#include <stddef.h>

/* libaqlite.a has it. */
void *memcpy(void *to, const void *from, size_t size);
