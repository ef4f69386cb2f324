//! The driver's interface, under the names that `linux/kfd_ioctl.h` and `drm/amdgpu_drm.h` use.
//! The tables at the end let a C compiler check every number and offset against those headers.

/// The argument of an ioctl.
pub trait Request {
    /// The request number, with direction and size.
    const NUMBER: u32;
}

/// An address that is always 0, so that the driver follows nothing.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Null(u64);

const WRITE: u32 = 1;
const READ: u32 = 2;
const BOTH: u32 = READ | WRITE;

macro_rules! interface {
    (
        constants { $($constant:ident: $constant_type:ty = $value:expr;)* }
        $($(#[$attribute:meta])*
        struct $name:ident = $c_name:ident $(as $ioctl:ident($direction:expr, $number:expr))? {
            $($field:ident $(= $c_field:literal)?: $type:ty),* $(,)?
        })*
    ) => {
        $(pub const $constant: $constant_type = $value;)*
        $(
            #[derive(Clone, Copy, Default)]
            #[repr(C)]
            $(#[$attribute])*
            pub struct $name { $(pub $field: $type),* }
            $(impl Request for $name {
                const NUMBER: u32 = $direction << 30 | (size_of::<$name>() as u32) << 16 | $number;
            })?
        )*

        /// C expressions, each with the value that this file assumes for it.
        #[allow(dead_code, reason = "read by the header check alone")]
        pub const ASSUMPTIONS: &[(&str, u64)] = &[
            $((stringify!($constant), $constant as u64),)*
            $(
                (concat!("sizeof(struct ", stringify!($c_name), ")"), size_of::<$name>() as u64),
                $((stringify!($ioctl), <$name as Request>::NUMBER as u64),)?
                $((
                    concat!("PLACE(struct ", stringify!($c_name), ", ",
                        interface!(@c_field $field $($c_field)?), ")"),
                    (core::mem::offset_of!($name, $field) << 16 | size_of::<$type>()) as u64,
                ),)*
            )*
        ];
    };
    (@c_field $field:ident) => { stringify!($field) };
    (@c_field $field:ident $c_field:literal) => { $c_field };
}

interface! {
    constants {
        KFD_IOC_QUEUE_TYPE_SDMA: u32 = 1;
        KFD_IOC_QUEUE_TYPE_COMPUTE_AQL: u32 = 2;
        KFD_IOC_QUEUE_TYPE_SDMA_XGMI: u32 = 3;
        KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID: u32 = 4;
        KFD_MAX_QUEUE_PERCENTAGE: u32 = 100;
        KFD_MAX_QUEUE_PRIORITY: u32 = 15;
        KFD_IOC_CACHE_POLICY_COHERENT: u32 = 0;
        KFD_IOC_CACHE_POLICY_NONCOHERENT: u32 = 1;
        KFD_IOC_EVENT_SIGNAL: u32 = 0;
        KFD_IOC_EVENT_HW_EXCEPTION: u32 = 3;
        KFD_IOC_EVENT_MEMORY: u32 = 8;
        KFD_IOC_WAIT_RESULT_COMPLETE: u32 = 0;
        KFD_IOC_WAIT_RESULT_TIMEOUT: u32 = 1;
        KFD_MEM_ERR_SRAM_ECC: u32 = 1;
        KFD_MEM_ERR_GPU_HANG: u32 = 3;
        KFD_SIGNAL_EVENT_LIMIT: usize = 4096;
        KFD_IOC_ALLOC_MEM_FLAGS_VRAM: u32 = 1;
        KFD_IOC_ALLOC_MEM_FLAGS_GTT: u32 = 1 << 1;
        KFD_IOC_ALLOC_MEM_FLAGS_USERPTR: u32 = 1 << 2;
        KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL: u32 = 1 << 3;
        KFD_IOC_ALLOC_MEM_FLAGS_CONTIGUOUS: u32 = 1 << 23;
        KFD_IOC_ALLOC_MEM_FLAGS_EXT_COHERENT: u32 = 1 << 24;
        KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED: u32 = 1 << 25;
        KFD_IOC_ALLOC_MEM_FLAGS_COHERENT: u32 = 1 << 26;
        KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE: u32 = 1 << 28;
        KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC: u32 = 1 << 29;
        KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE: u32 = 1 << 30;
        KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE: u32 = 1 << 31;
        KFD_IOCTL_SVM_OP_SET_ATTR: u32 = 0;
        KFD_IOCTL_SVM_OP_GET_ATTR: u32 = 1;
        KFD_IOCTL_SVM_LOCATION_SYSMEM: u32 = 0;
        KFD_IOCTL_SVM_LOCATION_UNDEFINED: u32 = u32::MAX;
        KFD_IOCTL_SVM_ATTR_PREFERRED_LOC: u32 = 0;
        KFD_IOCTL_SVM_ATTR_PREFETCH_LOC: u32 = 1;
        KFD_IOCTL_SVM_ATTR_ACCESS: u32 = 2;
        KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE: u32 = 3;
        KFD_IOCTL_SVM_ATTR_NO_ACCESS: u32 = 4;
        KFD_IOCTL_SVM_ATTR_SET_FLAGS: u32 = 5;
        KFD_IOCTL_SVM_ATTR_CLR_FLAGS: u32 = 6;
        KFD_IOCTL_SVM_ATTR_GRANULARITY: u32 = 7;
        KFD_IOCTL_SVM_FLAG_HOST_ACCESS: u32 = 1;
        KFD_IOCTL_SVM_FLAG_COHERENT: u32 = 1 << 1;
        KFD_IOCTL_SVM_FLAG_HIVE_LOCAL: u32 = 1 << 2;
        KFD_IOCTL_SVM_FLAG_GPU_RO: u32 = 1 << 3;
        KFD_IOCTL_SVM_FLAG_GPU_EXEC: u32 = 1 << 4;
        KFD_IOCTL_SVM_FLAG_GPU_READ_MOSTLY: u32 = 1 << 5;
        KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK: u32 = 1;
        DRM_CLOEXEC: u32 = 0x80000;
        DRM_RDWR: u32 = 2;
        AMDGPU_VA_OP_UNMAP: u32 = 2;
        AMDGPU_VA_OP_REPLACE: u32 = 4;
        AMDGPU_VM_PAGE_READABLE: u32 = 1 << 1;
        AMDGPU_VM_PAGE_WRITEABLE: u32 = 1 << 2;
        AMDGPU_INFO_DEV_INFO: u32 = 0x16;
        AMDGPU_IDS_FLAGS_FUSION: u32 = 1;
    }

    struct GetVersion = kfd_ioctl_get_version_args as AMDKFD_IOC_GET_VERSION(READ, 0x4B01) {
        major_version: u32, minor_version: u32,
    }
    struct CreateQueue = kfd_ioctl_create_queue_args as AMDKFD_IOC_CREATE_QUEUE(BOTH, 0x4B02) {
        ring_base_address: u64, write_pointer_address: u64, read_pointer_address: u64,
        doorbell_offset: u64, ring_size: u32, gpu_id: u32, queue_type: u32, queue_percentage: u32,
        queue_priority: u32, queue_id: u32, eop_buffer_address: u64, eop_buffer_size: u64,
        ctx_save_restore_address: u64, ctx_save_restore_size: u32, ctl_stack_size: u32,
        sdma_engine_id: u32, pad: u32,
    }
    struct DestroyQueue = kfd_ioctl_destroy_queue_args as AMDKFD_IOC_DESTROY_QUEUE(BOTH, 0x4B03) {
        queue_id: u32, pad: u32,
    }
    struct SetMemoryPolicy = kfd_ioctl_set_memory_policy_args
        as AMDKFD_IOC_SET_MEMORY_POLICY(WRITE, 0x4B04) {
        alternate_aperture_base: u64, alternate_aperture_size: u64, gpu_id: u32,
        default_policy: u32, alternate_policy: u32, misc_process_flag: u32,
    }
    struct GetClockCounters = kfd_ioctl_get_clock_counters_args
        as AMDKFD_IOC_GET_CLOCK_COUNTERS(BOTH, 0x4B05) {
        gpu_clock_counter: u64, cpu_clock_counter: u64, system_clock_counter: u64,
        system_clock_freq: u64, gpu_id: u32, pad: u32,
    }
    struct UpdateQueue = kfd_ioctl_update_queue_args as AMDKFD_IOC_UPDATE_QUEUE(WRITE, 0x4B07) {
        ring_base_address: u64, queue_id: u32, ring_size: u32, queue_percentage: u32,
        queue_priority: u32,
    }
    struct CreateEvent = kfd_ioctl_create_event_args as AMDKFD_IOC_CREATE_EVENT(BOTH, 0x4B08) {
        event_page_offset: u64, event_trigger_data: u32, event_type: u32, auto_reset: u32,
        node_id: u32, event_id: u32, event_slot_index: u32,
    }
    struct DestroyEvent = kfd_ioctl_destroy_event_args as AMDKFD_IOC_DESTROY_EVENT(WRITE, 0x4B09) {
        event_id: u32, pad: u32,
    }
    struct SetEvent = kfd_ioctl_set_event_args as AMDKFD_IOC_SET_EVENT(WRITE, 0x4B0A) {
        event_id: u32, pad: u32,
    }
    struct WaitEvents = kfd_ioctl_wait_events_args as AMDKFD_IOC_WAIT_EVENTS(BOTH, 0x4B0C) {
        events_ptr: u64, num_events: u32, wait_for_all: u32, timeout: u32, wait_result: u32,
    }
    // `data` is a union: a signal event's age, or one of the two kinds of exception data.
    struct EventData = kfd_event_data {
        data = "memory_exception_data": [u64; 4], kfd_event_data_ext: u64, event_id: u32, pad: u32,
    }
    #[derive(zerocopy::FromBytes)]
    struct MemoryException = kfd_hsa_memory_exception_data {
        not_present = "failure.NotPresent": u32, read_only = "failure.ReadOnly": u32,
        no_execute = "failure.NoExecute": u32, imprecise = "failure.imprecise": u32, va: u64,
        gpu_id: u32, error_type = "ErrorType": u32,
    }
    #[derive(zerocopy::FromBytes)]
    struct HardwareException = kfd_hsa_hw_exception_data {
        reset_type: u32, reset_cause: u32, memory_lost: u32, gpu_id: u32,
    }
    struct SetTrapHandler = kfd_ioctl_set_trap_handler_args
        as AMDKFD_IOC_SET_TRAP_HANDLER(WRITE, 0x4B13) {
        tba_addr: u64, tma_addr: u64, gpu_id: u32, pad: u32,
    }
    struct GetApertures = kfd_ioctl_get_process_apertures_new_args
        as AMDKFD_IOC_GET_PROCESS_APERTURES_NEW(BOTH, 0x4B14) {
        kfd_process_device_apertures_ptr: u64, num_of_nodes: u32, pad: u32,
    }
    struct Apertures = kfd_process_device_apertures {
        lds_base: u64, lds_limit: u64, scratch_base: u64, scratch_limit: u64, gpuvm_base: u64,
        gpuvm_limit: u64, gpu_id: u32, pad: u32,
    }
    struct AcquireVm = kfd_ioctl_acquire_vm_args as AMDKFD_IOC_ACQUIRE_VM(WRITE, 0x4B15) {
        drm_fd: u32, gpu_id: u32,
    }
    struct AllocMemory = kfd_ioctl_alloc_memory_of_gpu_args
        as AMDKFD_IOC_ALLOC_MEMORY_OF_GPU(BOTH, 0x4B16) {
        va_addr: u64, size: u64, handle: u64, mmap_offset: u64, gpu_id: u32, flags: u32,
    }
    struct FreeMemory = kfd_ioctl_free_memory_of_gpu_args
        as AMDKFD_IOC_FREE_MEMORY_OF_GPU(WRITE, 0x4B17) {
        handle: u64,
    }
    struct MapMemory = kfd_ioctl_map_memory_to_gpu_args
        as AMDKFD_IOC_MAP_MEMORY_TO_GPU(BOTH, 0x4B18) {
        handle: u64, device_ids_array_ptr: u64, n_devices: u32, n_success: u32,
    }
    struct UnmapMemory = kfd_ioctl_unmap_memory_from_gpu_args
        as AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU(BOTH, 0x4B19) {
        handle: u64, device_ids_array_ptr: u64, n_devices: u32, n_success: u32,
    }
    struct SetCuMask = kfd_ioctl_set_cu_mask_args as AMDKFD_IOC_SET_CU_MASK(WRITE, 0x4B1A) {
        queue_id: u32, num_cu_mask: u32, cu_mask_ptr: u64,
    }
    struct DmabufInfo = kfd_ioctl_get_dmabuf_info_args as AMDKFD_IOC_GET_DMABUF_INFO(BOTH, 0x4B1C) {
        size: u64, metadata_ptr: Null, metadata_size: u32, gpu_id: u32, flags: u32, dmabuf_fd: u32,
    }
    struct AllocQueueGws = kfd_ioctl_alloc_queue_gws_args
        as AMDKFD_IOC_ALLOC_QUEUE_GWS(BOTH, 0x4B1E) {
        queue_id: u32, num_gws: u32, first_gws: u32, pad: u32,
    }
    // The attributes follow, and count towards the request's size.
    struct Svm = kfd_ioctl_svm_args as AMDKFD_IOC_SVM(BOTH, 0x4B20) {
        start_addr: u64, size: u64, op: u32, nattr: u32,
    }
    struct SvmAttribute = kfd_ioctl_svm_attribute {
        kind = "type": u32, value: u32,
    }
    struct SetXnackMode = kfd_ioctl_set_xnack_mode_args as AMDKFD_IOC_SET_XNACK_MODE(BOTH, 0x4B21) {
        xnack_enabled: i32,
    }
    struct AvailableMemory = kfd_ioctl_get_available_memory_args
        as AMDKFD_IOC_AVAILABLE_MEMORY(BOTH, 0x4B23) {
        available: u64, gpu_id: u32, pad: u32,
    }
    struct ExportDmabuf = kfd_ioctl_export_dmabuf_args as AMDKFD_IOC_EXPORT_DMABUF(BOTH, 0x4B24) {
        handle: u64, flags: u32, dmabuf_fd: u32,
    }
    struct RuntimeEnable = kfd_ioctl_runtime_enable_args
        as AMDKFD_IOC_RUNTIME_ENABLE(BOTH, 0x4B25) {
        r_debug: Null, mode_mask: u32, capabilities_mask: u32,
    }
    // The rest are for a render node.
    struct GemClose = drm_gem_close as DRM_IOCTL_GEM_CLOSE(WRITE, 0x6409) {
        handle: u32, pad: u32,
    }
    struct PrimeToDescriptor = drm_prime_handle as DRM_IOCTL_PRIME_HANDLE_TO_FD(BOTH, 0x642D) {
        handle: u32, flags: u32, fd: i32,
    }
    struct PrimeFromDescriptor = drm_prime_handle as DRM_IOCTL_PRIME_FD_TO_HANDLE(BOTH, 0x642E) {
        handle: u32, flags: u32, fd: i32,
    }
    struct GemVa = drm_amdgpu_gem_va as DRM_IOCTL_AMDGPU_GEM_VA(WRITE, 0x6448) {
        handle: u32, pad = "_pad": u32, operation: u32, flags: u32, va_address: u64,
        offset_in_bo: u64, map_size: u64,
    }
    // The answer to a device query is cut to `return_size`.
    struct DrmInfo = drm_amdgpu_info as DRM_IOCTL_AMDGPU_INFO(WRITE, 0x6445) {
        return_pointer: u64, return_size: u32, query: u32, unused = "read_mmr_reg": [u32; 4],
    }
}

/// The start of `drm_amdgpu_info_device`, as words.
pub const DEVICE_INFO_WORDS: usize = 36;
/// The word that holds `pci_rev`.
pub const DEVICE_INFO_PCI_REVISION: usize = 3;
/// The word that holds `family`.
pub const DEVICE_INFO_FAMILY: usize = 4;
/// The word that holds `gpu_counter_freq`, in kHz.
pub const DEVICE_INFO_COUNTER_KHZ: usize = 7;
/// The word that holds the lower half of `ids_flags`.
pub const DEVICE_INFO_FLAGS: usize = 34;
