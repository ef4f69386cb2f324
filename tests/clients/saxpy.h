/* The size of the job in openmp.c and hip.c, which their stand-in kernel must know too. */
#define SAXPY_COUNT 5000
