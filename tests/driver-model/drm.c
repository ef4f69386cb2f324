/* The render node's device query, and the few functions of libdrm through which ROCr asks it. */
#include "model.h"

#include <fcntl.h>
#include <sys/ioctl.h>

enum { AMDGPU_INFO = 0x45, DEV_INFO = 0x16 };

static int query_device(const struct gpu *gpu, unsigned long request, void *argument)
{
    const struct drm_info *query = argument;
    const struct chip *chip = gpu->chip;
    int error = begin_call(COUNT_AMDGPU_INFO);
    if (error)
        return end_call(error);
    if (_IOC_NR(request) != AMDGPU_INFO || query->query != DEV_INFO) {
        record("unmodelled request=%#lx", request);
        return end_call(EINVAL);
    }
    if (!query->answer_bytes || !cpu_mapped(query->answer, query->answer_bytes))
        return refuse(EINVAL, "there is no room for the answer");
    struct drm_device device = {
        .id = chip->device_id,
        .family = chip->family,
        .engines = chip->engines / chip->xccs,
        .arrays_per_engine = chip->arrays_per_engine,
        .counter_khz = chip->counter_khz,
        .flags = machine.apu ? DEVICE_IS_APU : 0,
    };
    memset((void *)query->answer, 0, query->answer_bytes);
    memcpy((void *)query->answer, &device, smaller(sizeof device, query->answer_bytes));
    return end_call(0);
}

int drm_ioctl(struct gpu *gpu, unsigned long request, void *argument)
{
    int error;
    switch (_IOC_NR(request)) {
#define X(name, number, handler)             \
    case number:                             \
        error = begin_call(COUNT_##name);    \
        return end_call(error ? error : handler(gpu, argument));
        DRM_IOCTLS(X)
#undef X
    default:
        return query_device(gpu, request, argument);
    }
}

struct libdrm_device { int fd; struct drm_device info; };

int amdgpu_device_initialize(int fd, u32 *major, u32 *minor, struct libdrm_device **result)
{
    struct drm_device info;
    struct drm_info query = {.answer = (u64)&info, .answer_bytes = sizeof info, .query = DEV_INFO};
    if (ioctl(fd, _IOW('d', AMDGPU_INFO, query), &query) != 0)
        return -errno;
    *result = allocate(sizeof **result);
    **result = (struct libdrm_device){fcntl(fd, F_DUPFD_CLOEXEC, 0), info};
    *major = 3;
    *minor = 59;
    return 0;
}

int amdgpu_device_deinitialize(struct libdrm_device *device)
{
    close(device->fd);
    free(device);
    return 0;
}

int amdgpu_device_get_fd(struct libdrm_device *device)
{
    return device->fd;
}

const char *amdgpu_get_marketing_name(struct libdrm_device *device)
{
    (void)device;
    return "Modelled GPU";
}

int amdgpu_query_gpu_info(struct libdrm_device *device, struct libdrm_gpu *answer)
{
    const struct drm_device *info = &device->info;
    *answer = (struct libdrm_gpu){
        .id = info->id, .family = info->family, .flags = info->flags,
        .counter_khz = info->counter_khz};
    return 0;
}
