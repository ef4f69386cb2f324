/* The size of the job in openmp.c, which its stand-in kernel must know too. */
#define SAXPY_COUNT 5000
