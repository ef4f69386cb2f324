// OpenCL printf. The test step also runs the compiler's lowering of it on the host.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define VECTOR(type, lanes) typedef type type##lanes __attribute__((ext_vector_type(lanes)))
VECTOR(char, 2);
VECTOR(int, 3);
VECTOR(half, 4);
VECTOR(float, 2);
int printf(__constant const char *, ...);

__kernel void print(int i, float f) {
    printf("plain: 100%%\n");
    printf("%5d|%-4x|%lu|%c\n", -i, i, (unsigned long)i << 40, 'a' + i);
    printf("%s and %.2s%s\n", "three", "cut", "");
    printf("%.3f %e %g\n", f, f, 0.1);
    printf("%v2hhd %#v3hlx %.2v4hf %v2hlg\n", (char2)(-i, i), (int3)(i, 0, 255),
           (half4)(f, -2, 0.25f, 1000), (float2)(f, 1e20f));
}
