/* As much of a C library as examples/c needs. Both outputs are the console. */
#define stderr 0
#define fprintf(file, ...) printf(__VA_ARGS__)

/* It knows %s and %u. */
int printf(const char *format, ...);
