/* Stands in for the device: runs the lowered `print` kernel and writes out its printf buffer. */
#include <stdint.h>
#include <stdio.h>

static struct {
    uint32_t used, capacity;
    char records[1024];
} buffer = {0, sizeof buffer.records, {0}};

void print(int i, float f);

char *__printf_alloc(uint32_t bytes) {
    buffer.used += bytes;
    return buffer.records + buffer.used - bytes;
}

int main(void) {
    print(3, 1.5f);
    return fwrite(&buffer, sizeof buffer, 1, stdout) != 1;
}
