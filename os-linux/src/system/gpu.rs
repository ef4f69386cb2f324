//! AMD GPUs as devices of a [`System`].

use super::topology::Backend;
use super::{
    Agent, AgentInfo, Allocation, Device, DeviceType, GpuInfo, Link, Name, Pool, PoolInfo,
    PoolKind, System,
};
use crate::kfd::{Gpu, MemoryKind};
use crate::memory::{GrowableArray, Pin};
use crate::{Queue, QueueOptions, Runtime};
use aqlite_core::Result;
use aqlite_core::abi::QueueFeatures;
use aqlite_core::amdgpu::{self, Capabilities};
use core::fmt::{self, Write};
use core::mem::ManuallyDrop;

pub(super) struct GpuDevice {
    /// It does not count as a reference to the runtime, which the system outlasts anyway.
    gpu: ManuallyDrop<Gpu>,
}

impl Agent {
    /// The GPU behind it, if it is one of the driver's.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.device()?.gpu()
    }
}

impl System {
    /// Lists the runtime's GPUs, for as long as there is room.
    pub(super) fn add_gpus(&self) {
        for gpu in self.runtime.gpus() {
            let (vram, group) = (&gpu.info().vram, gpu.info().node.group_memory_bytes);
            let pools = [
                PoolInfo::new(PoolKind::Coarse, vram.bytes as usize, vram.host_visible),
                PoolInfo::new(PoolKind::Fine, vram.bytes as usize, vram.host_visible),
                PoolInfo::new(PoolKind::Group, group as usize, false),
            ];
            let device = self.lists.get().gpus.push(self.platform(), |_| GpuDevice {
                // SAFETY: the copy is never dropped, so the handle's reference is given up once.
                gpu: ManuallyDrop::new(unsafe { core::ptr::read(&gpu) }),
            });
            if let Some(device) = device {
                _ = self.add_agent(&describe(&gpu), &pools, Backend::Device(device));
            }
        }
    }
}

fn name(text: fmt::Arguments<'_>) -> Name {
    let mut name = heapless::String::<63>::new();
    _ = name.write_fmt(text);
    Name::truncated(name.as_bytes())
}

fn to_link(link: amdgpu::Link) -> Link {
    Link {
        xgmi: link.xgmi,
        atomics: link.atomics,
        coherent: link.coherent,
        distance: link.weight,
        latency: link.latency,
        bandwidth: link.bandwidth,
    }
}

/// Programs choose tuned settings by the name, so a card that no list has is named by its ids.
fn product(gpu: &Gpu, revision: u32) -> Name {
    const LIST_BYTES: usize = 128 << 10;
    let (chip, device) = (gpu.info().node.chip, gpu.info().node.device_id);
    let mut room = GrowableArray::zeroed(gpu.state.config.memory, LIST_BYTES);
    let room = room.as_deref_mut().unwrap_or_default();
    let len = crate::sys::kfd::driver().read_product_names(room);
    match amdgpu::product_name(room.get(..len).unwrap_or_default(), device, revision) {
        Some(listed) => Name::truncated(listed),
        None => name(format_args!("AMD {chip} GPU ({device:04x}:{revision:02x})")),
    }
}

fn describe(gpu: &Gpu) -> AgentInfo {
    let (info, node) = (gpu.info(), &gpu.info().node);
    let (chip, capabilities) = (info.target, node.capabilities);
    let setting = |known: bool, on: bool, [no, yes]: [&'static str; 2]| match (known, on) {
        (false, _) => "",
        (true, false) => no,
        (true, true) => yes,
    };
    let ecc = setting(
        chip.has_sram_ecc(),
        capabilities.contains(Capabilities::SRAM_ECC),
        [":sramecc-", ":sramecc+"],
    );
    let xnack = setting(chip.has_xnack(), info.xnack, [":xnack-", ":xnack+"]);
    let (cache_sizes, cache_line_size) = gpu.caches();
    let graphics = gpu.graphics_info().unwrap_or_default();
    AgentInfo {
        name: name(format_args!("{chip}")),
        vendor: Name::truncated(b"AMD"),
        product: product(gpu, graphics.pci_revision),
        isa: name(format_args!("amdgcn-amd-amdhsa--{chip}{ecc}{xnack}")),
        device_type: DeviceType::Gpu,
        features: QueueFeatures::KERNEL_DISPATCH.bits(),
        node: info.node_number,
        unique_id: node.unique_id,
        compute_units: node.compute_units,
        wavefront_size: node.wave_lanes,
        max_workgroup_size: 1024,
        max_queues: 128,
        min_queue_size: *Gpu::RING_SIZES.start(),
        max_queue_size: *Gpu::RING_SIZES.end(),
        cooperative_queues: node.global_barriers > 0,
        clock_mhz: node.clock_mhz,
        timestamp_hz: graphics.timestamp_hz,
        cache_sizes,
        cache_line_size,
        host_link: to_link(info.host_link),
        gpu: GpuInfo {
            chip_id: node.device_id,
            revision: capabilities.revision(),
            family: graphics.family,
            driver_id: info.driver_id,
            pci_domain: node.pci_domain,
            pci_location: node.pci_location,
            dies: node.dies,
            shader_engines: node.shader_engines,
            arrays_per_engine: node.arrays_per_engine,
            simds_per_unit: node.simds_per_unit,
            waves_per_unit: node.waves_per_unit,
            watch_points: capabilities.watch_points(),
            memory_width: info.vram.width_bits,
            memory_mhz: info.vram.clock_mhz,
            firmware: node.firmware,
            sdma_firmware: node.sdma_firmware,
            sdma_engines: if chip.has_usable_sdma() { node.sdma_engines } else { 0 },
            sdma_xgmi_engines: node.xgmi_sdma_engines,
            hive: node.hive_id,
            is_apu: graphics.is_apu,
            direct_host_access: capabilities.contains(Capabilities::COHERENT_HOST_ACCESS),
            svm: capabilities.contains(Capabilities::SVM),
            xnack: info.xnack,
            ..GpuInfo::default()
        },
        ..AgentInfo::default()
    }
}

// SAFETY: an allocation is in a buffer of the driver's until it is freed, and the host has it mapped
// unless it is VRAM that its pool calls inaccessible.
unsafe impl Device for GpuDevice {
    fn create_queue(&self, _runtime: &Runtime, options: &QueueOptions) -> Result<Queue> {
        self.gpu.queue_with(options)
    }

    fn allocate(&self, pool: Pool<'_>, size: usize, executable: bool) -> Result<usize> {
        let kind = MemoryKind::of_pool(pool.owner.is_device(), pool.info.kind);
        self.gpu.allocate_for(pool.owner.index(), kind, size, executable)
    }

    unsafe fn pin(&self, address: usize, size: usize) -> Result<Pin> {
        // SAFETY: this method's contract keeps the memory mapped until the pin is released.
        unsafe { self.gpu.pin_for_lock(address, size) }
    }

    fn map(&self, allocation: &Allocation) -> Result<()> {
        self.gpu.share(allocation.block.address)
    }

    #[cfg(feature = "code-object")]
    fn invalidate_code_caches(&self) -> Result<()> {
        self.gpu.invalidate_code_caches()
    }

    fn link(&self, peer: &Agent) -> Option<Link> {
        let peer = peer.gpu().filter(|peer| self.gpu.can_reach(peer))?;
        let (near, far) = (self.gpu.info().host_link, peer.info().host_link);
        Some(match self.gpu.is_in_hive_with(peer) {
            // The driver's weight for one hop.
            true => {
                Link { xgmi: true, atomics: true, coherent: true, distance: 15, ..Link::default() }
            }
            false => Link {
                atomics: near.atomics && far.atomics,
                distance: near.weight + far.weight,
                latency: [0, 1].map(|end| near.latency[end].saturating_add(far.latency[end])),
                bandwidth: [0, 1].map(|end| near.bandwidth[end].min(far.bandwidth[end])),
                ..Link::default()
            },
        })
    }

    fn available_memory(&self) -> Result<u64> {
        self.gpu.available_vram()
    }

    fn nanoseconds(&self, ticks: u64) -> u64 {
        self.gpu.host_time(ticks..ticks).map_or(0, |time| time.end)
    }

    fn gpu(&self) -> Option<&Gpu> {
        Some(&self.gpu)
    }
}
