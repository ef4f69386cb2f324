// Sets the queue's hardware barrier to the size of the cooperative launch that follows.
kernel void barrier_init(unsigned workgroups_less_one)
{
    __builtin_amdgcn_ds_gws_init(workgroups_less_one, 0);
}
