/* A kernel for hsa.c to load. */
kernel void empty(global int *unused) {}
