/* The OpenMP side, with default settings. The benchmark compiles and loads it. */
#include <stddef.h>

typedef void part_t(const void *job, size_t step, size_t part);

void ordered(part_t *run, const void *job, size_t first, size_t end, size_t parts)
{
    for (size_t step = first; step < end; step++) {
#pragma omp parallel for schedule(static)
        for (size_t part = 0; part < parts; part++)
            run(job, step, part);
    }
}

void independent(part_t *run, const void *job, size_t steps)
{
#pragma omp parallel
#pragma omp single
    for (size_t step = 0; step < steps; step++) {
#pragma omp task
        run(job, step, 0);
    }
}
