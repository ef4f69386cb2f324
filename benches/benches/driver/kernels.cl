// Two thousand kernels, kernel_0000 to kernel_1999, each with explicit and hidden arguments.
// Ten in a row have the same signature, as the instances of a template do.
#define KERNEL(n, Factors)                                                                 \
    kernel void kernel_##n(global float *to, global const float *from, Factors factors) {  \
        uint i = __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + \
                 __builtin_amdgcn_workitem_id_x();                                         \
        to[i] = from[i] * factors.of[0] + 1##n;                                            \
    }
#define TEN(n)                                                                       \
    typedef struct { float of[1##n % 100 + 1]; } F##n;                               \
    KERNEL(n##0, F##n) KERNEL(n##1, F##n) KERNEL(n##2, F##n) KERNEL(n##3, F##n)      \
    KERNEL(n##4, F##n) KERNEL(n##5, F##n) KERNEL(n##6, F##n) KERNEL(n##7, F##n)      \
    KERNEL(n##8, F##n) KERNEL(n##9, F##n)
#define HUNDRED(n) TEN(n##0) TEN(n##1) TEN(n##2) TEN(n##3) TEN(n##4) \
                   TEN(n##5) TEN(n##6) TEN(n##7) TEN(n##8) TEN(n##9)
#define THOUSAND(n) HUNDRED(n##0) HUNDRED(n##1) HUNDRED(n##2) HUNDRED(n##3) HUNDRED(n##4) \
                    HUNDRED(n##5) HUNDRED(n##6) HUNDRED(n##7) HUNDRED(n##8) HUNDRED(n##9)

THOUSAND(0)
THOUSAND(1)
