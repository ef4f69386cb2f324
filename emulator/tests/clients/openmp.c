/* An ordinary OpenMP program: mapping, teams, a reduction, nested parallelism and a global. */
#include <omp.h>
#include <stdio.h>

enum { COUNT = 10000, ROWS = 20 };

#pragma omp declare target
int factor = 2;
#pragma omp end declare target

int main(void)
{
    static double x[COUNT], y[COUNT];
    long rows[ROWS];
    double sum = 0;
    int on_host = 1, wrong = 0;
    for (int i = 0; i < COUNT; i++)
        x[i] = i, y[i] = 1;
    factor = 3;
#pragma omp target update to(factor)
#pragma omp target map(from : on_host)
    on_host = omp_is_initial_device();
#pragma omp target teams distribute parallel for map(to : x) map(y) reduction(+ : sum)
    for (int i = 0; i < COUNT; i++)
        sum += y[i] += factor * x[i];
#pragma omp target teams distribute map(from : rows)
    for (int row = 0; row < ROWS; row++) {
        long total = 0;
#pragma omp parallel for reduction(+ : total) schedule(dynamic, 7)
        for (int i = 0; i < 1000; i++)
            total += i * row;
        rows[row] = total;
    }
    for (int i = 0; i < COUNT; i++)
        wrong += y[i] != 3 * i + 1;
    for (int row = 0; row < ROWS; row++)
        wrong += rows[row] != 499500L * row;
    printf("on the host: %d, wrong: %d, sum: %.0f\n", on_host, wrong, sum);
    return on_host || wrong || sum != 1.5 * COUNT * (COUNT - 1) + COUNT;
}
