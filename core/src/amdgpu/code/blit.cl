// Copies a box of bytes, or fills one with a word. A work-item takes 16 bytes of one row.
// It reads no hidden arguments, so the workgroup size is fixed.
#define WORKGROUP 256

// A GPU's 16-byte accesses need only the alignment of a word.
typedef unsigned chunk __attribute__((ext_vector_type(4), aligned(4)));
typedef unsigned long u64;

kernel __attribute__((reqd_work_group_size(WORKGROUP, 1, 1)))
void blit(global unsigned char *to, u64 to_row_pitch, u64 to_slice_pitch,
          global const unsigned char *from, u64 from_row_pitch, u64 from_slice_pitch,
          u64 width, unsigned pattern)
{
    u64 item = (u64)__builtin_amdgcn_workgroup_id_x() * WORKGROUP + __builtin_amdgcn_workitem_id_x();
    u64 column = item * sizeof(chunk);
    u64 row = __builtin_amdgcn_workgroup_id_y(), slice = __builtin_amdgcn_workgroup_id_z();
    bool is_fill = !from;
    to += slice * to_slice_pitch + row * to_row_pitch;
    from += slice * from_slice_pitch + row * from_row_pitch;

    if (column + sizeof(chunk) <= width && ((u64)to | (u64)from) % 4 == 0) {
        *(global chunk *)(to + column) = is_fill ? pattern : *(global const chunk *)(from + column);
        return;
    }
#pragma nounroll
    for (u64 i = column; i < width && i < column + sizeof(chunk); i++)
        to[i] = is_fill ? pattern >> i % 4 * 8 : from[i];
}
