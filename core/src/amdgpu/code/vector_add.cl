// The self-test's kernel. It reads no hidden arguments, so the workgroup size is fixed.
#define WORKGROUP 64

__attribute__((reqd_work_group_size(WORKGROUP, 1, 1)))
kernel void vector_add(global unsigned *sum, global const unsigned *a, global const unsigned *b)
{
    unsigned i = __builtin_amdgcn_workgroup_id_x() * WORKGROUP + __builtin_amdgcn_workitem_id_x();
    sum[i] = a[i] + b[i];
}
