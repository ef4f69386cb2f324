/* An ordinary OpenMP offload program. It succeeds only if its kernel ran away from the host. */
#include <stdio.h>

#include "saxpy.h"

static int x[SAXPY_COUNT], y[SAXPY_COUNT];

int main(void)
{
    int factor = 7;
    for (int i = 0; i < SAXPY_COUNT; i++) {
        x[i] = i;
        y[i] = 1000 - i;
    }
#pragma omp target data map(to: x) map(tofrom: y)
    {
        x[1] = -1; /* Spoils the result unless the kernel gets the device's copy. */
#pragma omp target firstprivate(factor)
        for (int i = 0; i < SAXPY_COUNT; i++)
            y[i] += factor * x[i];
    }
    for (int i = 0; i < SAXPY_COUNT; i++)
        if (y[i] != 1000 + 6 * i)
            return printf("y[%d] is %d\n", i, y[i]), 1;
    return puts("correct"), 0;
}
