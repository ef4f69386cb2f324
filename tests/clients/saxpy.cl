/* The kernel that hsa.c and hip.c load. */
kernel void saxpy(global int *y, int factor, global const int *x)
{
    unsigned i = __builtin_amdgcn_workitem_id_x() + 100 * __builtin_amdgcn_workgroup_id_x();
    y[i] += factor * x[i];
}
