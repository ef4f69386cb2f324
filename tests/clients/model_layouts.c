/* Compiles only if the driver model's abi.h agrees with the headers of Linux, libdrm and ROCr. */
#include <stddef.h>
#include <sys/ioctl.h>

#include <amdgpu.h>
#include <amdgpu_drm.h>
#include <hsa/amd_hsa_kernel_code.h>
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <linux/kfd_ioctl.h>

#include "abi.h"

#define SAME(a, b) _Static_assert((a) == (b), #a " is not " #b)
#define FIELD(ours, field, theirs, name) SAME(offsetof(ours, field), offsetof(theirs, name))
#define ARGUMENT(ours, field, theirs, name) \
    FIELD(struct ours, field, struct kfd_ioctl_##theirs##_args, name)

/* Calls that the oldest supported headers lack. */
#ifndef AMDKFD_IOC_RUNTIME_ENABLE
#define AMDKFD_IOC_RUNTIME_ENABLE _IOWR('K', 0x25, struct runtime_enable)
#endif
#ifndef AMDKFD_IOC_EXPORT_DMABUF
#define AMDKFD_IOC_EXPORT_DMABUF _IOWR('K', 0x24, struct export_dmabuf)
#endif
#define AMDKFD_IOC_PC_SAMPLE _IOWR('K', 0x85, struct pc_sample)

/* The arguments of CREATE_QUEUE have grown by a word. */
#define X(name, number, direction, handler, minor)                                  \
    SAME(direction('K', number, struct handler) & ~(number == 2 ? IOCSIZE_MASK : 0), \
         AMDKFD_IOC_##name & ~(number == 2 ? IOCSIZE_MASK : 0));
KFD_IOCTLS(X)

ARGUMENT(create_queue, write_pointer, create_queue, write_pointer_address);
ARGUMENT(create_queue, read_pointer, create_queue, read_pointer_address);
ARGUMENT(create_queue, doorbell_offset, create_queue, doorbell_offset);
ARGUMENT(create_queue, ring_bytes, create_queue, ring_size);
ARGUMENT(create_queue, type, create_queue, queue_type);
ARGUMENT(create_queue, priority, create_queue, queue_priority);
ARGUMENT(create_queue, queue_id, create_queue, queue_id);
ARGUMENT(create_queue, eop_bytes, create_queue, eop_buffer_size);
ARGUMENT(create_queue, save_area, create_queue, ctx_save_restore_address);
ARGUMENT(create_queue, stack_bytes, create_queue, ctl_stack_size);
ARGUMENT(update_queue, ring_bytes, update_queue, ring_size);
ARGUMENT(update_queue, priority, update_queue, queue_priority);
ARGUMENT(set_cu_mask, bits, set_cu_mask, num_cu_mask);
ARGUMENT(alloc_queue_gws, count, alloc_queue_gws, num_gws);
ARGUMENT(set_memory_policy, policy, set_memory_policy, default_policy);
ARGUMENT(get_clock_counters, system, get_clock_counters, system_clock_counter);
ARGUMENT(set_trap_handler, data, set_trap_handler, tma_addr);
ARGUMENT(acquire_vm, render_fd, acquire_vm, drm_fd);
ARGUMENT(create_event, type, create_event, event_type);
ARGUMENT(create_event, event_id, create_event, event_id);
ARGUMENT(wait_events, timeout_ms, wait_events, timeout);
ARGUMENT(alloc_memory, offset, alloc_memory_of_gpu, mmap_offset);
ARGUMENT(alloc_memory, flags, alloc_memory_of_gpu, flags);
ARGUMENT(map_memory, done, map_memory_to_gpu, n_success);
ARGUMENT(svm, count, svm, nattr);
SAME(sizeof(struct apertures), sizeof(struct kfd_process_device_apertures));
SAME(sizeof(struct wait_entry), sizeof(struct kfd_event_data));
FIELD(struct wait_entry, event_id, struct kfd_event_data, event_id);
FIELD(union event_data, fault.gpu_id, struct kfd_hsa_memory_exception_data, gpu_id);
FIELD(union event_data, reset.gpu_id, struct kfd_hsa_hw_exception_data, gpu_id);

SAME(QUEUE_AQL, KFD_IOC_QUEUE_TYPE_COMPUTE_AQL);
SAME(QUEUE_SDMA, KFD_IOC_QUEUE_TYPE_SDMA);
SAME(EVENT_FAULT, KFD_IOC_EVENT_MEMORY);
SAME(EVENT_RESET, KFD_IOC_EVENT_HW_EXCEPTION);
SAME(SIGNAL_EVENTS, KFD_SIGNAL_EVENT_LIMIT);
SAME(MEMORY_USERPTR, KFD_IOC_ALLOC_MEM_FLAGS_USERPTR);
SAME(MEMORY_PUBLIC, KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC);
SAME(MEMORY_EXECUTABLE, KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE);
SAME((int)SVM_GRANULARITY, KFD_IOCTL_SVM_ATTR_GRANULARITY);
SAME(SVM_EXECUTABLE, KFD_IOCTL_SVM_FLAG_GPU_EXEC);
SAME(SVM_ALWAYS_MAPPED, KFD_IOCTL_SVM_FLAG_GPU_ALWAYS_MAPPED);

SAME(sizeof(struct drm_info), sizeof(struct drm_amdgpu_info));
FIELD(struct drm_device, counter_khz, struct drm_amdgpu_info_device, gpu_counter_freq);
FIELD(struct drm_device, flags, struct drm_amdgpu_info_device, ids_flags);
SAME(DEVICE_IS_APU, AMDGPU_IDS_FLAGS_FUSION);
FIELD(struct libdrm_gpu, flags, struct amdgpu_gpu_info, ids_flags);
FIELD(struct libdrm_gpu, family, struct amdgpu_gpu_info, family_id);
FIELD(struct libdrm_gpu, counter_khz, struct amdgpu_gpu_info, gpu_counter_freq);

SAME(sizeof(struct signal), sizeof(amd_signal_t));
FIELD(struct signal, event_id, amd_signal_t, event_id);
FIELD(struct signal, end, amd_signal_t, end_ts);
FIELD(struct queue_record, write_index, amd_queue_t, write_dispatch_id);
FIELD(struct queue_record, last_wave, amd_queue_t, max_wave_id);
FIELD(struct queue_record, read_index, amd_queue_t, read_dispatch_id);
FIELD(struct queue_record, tmpring, amd_queue_t, compute_tmpring_size);
FIELD(struct queue_record, scratch, amd_queue_t, scratch_backing_memory_location);
FIELD(struct queue_record, properties, amd_queue_t, queue_properties);
FIELD(struct queue_record, inactive_signal, amd_queue_t, queue_inactive_signal);
SAME(sizeof(union packet), sizeof(hsa_kernel_dispatch_packet_t));
FIELD(union packet, dispatch.group_bytes, hsa_kernel_dispatch_packet_t, group_segment_size);
FIELD(union packet, dispatch.kernarg, hsa_kernel_dispatch_packet_t, kernarg_address);
FIELD(union packet, completion, hsa_kernel_dispatch_packet_t, completion_signal);
SAME(sizeof(struct descriptor), 64);
FIELD(struct descriptor, entry, amd_kernel_code_t, kernel_code_entry_byte_offset);
FIELD(struct descriptor, properties, amd_kernel_code_t, kernel_code_properties);
