// Kernels and variables that exercise the loader. No device library is needed.
#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable
#define EXPORTED __attribute__((visibility("default")))

EXPORTED __global int counter = 7;
EXPORTED __global char zeroed[5000] __attribute__((aligned(512)));
EXPORTED __constant short table[3] = {1, 2, 3};
static __global long hidden[2] = {11, 12};
extern EXPORTED __global int supplied[];
extern EXPORTED __attribute__((weak)) __global int optional;
EXPORTED __global void *__global pointers[4] = {&counter, &hidden[1], &supplied[2], &optional};

__kernel __attribute__((reqd_work_group_size(64, 1, 1)))
void vector_add(__global float *sum, __global const float *a, __global const float *b, char scale) {
    __local float shared[64];
    __constant unsigned short *hidden_arguments = __builtin_amdgcn_implicitarg_ptr();
    unsigned lane = __builtin_amdgcn_workitem_id_x();
    unsigned i = __builtin_amdgcn_workgroup_id_x() * hidden_arguments[scale] + lane;
    shared[lane] = a[i];
    __builtin_amdgcn_s_barrier();
    sum[i] = shared[63 - lane] + b[i];
}

// A call to an unknown function needs a stack of unknown size.
__kernel void indirect(unsigned long function) { ((void (*)(void))function)(); }

__attribute__((constructor)) void set_up(void) { *(__global volatile int *)&counter = 8; }
