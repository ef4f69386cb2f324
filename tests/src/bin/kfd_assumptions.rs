//! Prints C that compiles only if the KFD back end's ioctl numbers and layouts are the kernel's.

#[allow(dead_code)]
#[path = "../../../core/src/runtime/kfd/uapi.rs"]
mod uapi;

fn main() {
    println!(
        "#define _GNU_SOURCE\n#include <fcntl.h>\n#include <stddef.h>\n#include <drm/amdgpu_drm.h>\n#include <linux/kfd_ioctl.h>"
    );
    println!(
        "#define PLACE(type, field) (offsetof(type, field) << 16 | sizeof ((type *)0)->field)"
    );
    let word = |index: usize| ((index * 4) << 16 | 4) as u64;
    let device_info = [
        ("PLACE(struct drm_amdgpu_info_device, pci_rev)", word(uapi::DEVICE_INFO_PCI_REVISION)),
        ("PLACE(struct drm_amdgpu_info_device, family)", word(uapi::DEVICE_INFO_FAMILY)),
        (
            "PLACE(struct drm_amdgpu_info_device, gpu_counter_freq)",
            word(uapi::DEVICE_INFO_COUNTER_KHZ),
        ),
        ("offsetof(struct drm_amdgpu_info_device, ids_flags) / 4", uapi::DEVICE_INFO_FLAGS as u64),
    ];
    for (expression, value) in uapi::ASSUMPTIONS.iter().chain(&device_info) {
        println!("_Static_assert((unsigned)({expression}) == {value:#x}, \"{expression}\");");
    }
}
