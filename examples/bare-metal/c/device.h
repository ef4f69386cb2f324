/* Rings and signals that are shared with a device. */
#include <stdint.h>

uint64_t device_translate(uint64_t handle);
void device_check(void);
