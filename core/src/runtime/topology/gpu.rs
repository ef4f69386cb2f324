//! The descriptions and pools of AMD GPUs.

use super::{Agent, AgentInfo, DeviceType, GpuShape, Kind, Link, Name, PoolInfo, Topology};
use crate::abi::QueueFeatures;
use crate::amdgpu::{self, Capabilities, Family};
use crate::log;
use crate::runtime::kfd::Gpu;
use crate::runtime::memory::{GrowableArray, Memory, PoolKind};
use crate::runtime::os;
use core::fmt::{self, Write};
use core::mem::ManuallyDrop;

impl Agent {
    /// The GPU behind it, if it is one of the driver's.
    pub fn gpu(&self) -> Option<&Gpu> {
        match &self.kind {
            Kind::Gpu(gpu) => Some(gpu),
            _ => None,
        }
    }
}

impl Topology {
    /// Adds one of the runtime's own GPUs, if there is room. `memory` is for the list of products.
    pub fn add_gpu(&self, gpu: &Gpu, memory: &'static dyn Memory) {
        let (info, node) = (gpu.info(), gpu.info().node_number);
        let vram = |kind| PoolInfo::new(kind, info.vram.bytes as usize, info.vram.host_visible);
        let group = PoolInfo::new(PoolKind::Group, info.node.group_memory_bytes as usize, false);
        let [coarse, fine] = [PoolKind::Coarse, PoolKind::Fine].map(vram);
        // gfx12 has no page attribute for the extended scope.
        let pools = match info.node.chip.family() {
            Family::Gfx12 => &[coarse, fine, group][..],
            _ => &[coarse, fine, vram(PoolKind::ExtendedFine), group],
        };
        // SAFETY: the copy is never dropped, so the handle's reference is given up once, and the
        // runtime outlasts its agents.
        let uncounted = ManuallyDrop::new(unsafe { core::ptr::read(gpu) });
        if let Err(cause) = self.add(&describe(gpu, memory), pools, Kind::Gpu(uncounted)) {
            log!(Error, "the GPU at node {node} is left out: {cause}");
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
fn product(gpu: &Gpu, memory: &'static dyn Memory) -> Name {
    const LIST_BYTES: usize = 128 << 10;
    let (chip, device) = (gpu.info().node.chip, gpu.info().node.device_id);
    let revision = gpu.info().pci_revision;
    let mut room = GrowableArray::zeroed(memory, LIST_BYTES);
    let room = room.as_deref_mut().unwrap_or_default();
    let len = os::gpu_driver().read_product_names(room);
    match amdgpu::product_name(room.get(..len).unwrap_or_default(), device, revision) {
        Some(listed) => Name::truncated(listed),
        None => name(format_args!("AMD {chip} GPU ({device:04x}:{revision:02x})")),
    }
}

fn describe(gpu: &Gpu, memory: &'static dyn Memory) -> AgentInfo {
    let (info, node) = (gpu.info(), &gpu.info().node);
    let (chip, capabilities) = (info.target, node.capabilities);
    let ecc = if capabilities.contains(Capabilities::SRAM_ECC) { ":sramecc+" } else { ":sramecc-" };
    let xnack = if info.xnack { ":xnack+" } else { ":xnack-" };
    let ecc = if chip.has_sram_ecc() { ecc } else { "" };
    let xnack = if chip.has_xnack() { xnack } else { "" };
    let (cache_sizes, cache_line_size) = info.caches();
    AgentInfo {
        name: name(format_args!("{chip}")),
        vendor: Name::truncated(b"AMD"),
        product: product(gpu, memory),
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
        timestamp_hz: info.timestamp_hz,
        cache_sizes,
        cache_line_size,
        host_link: to_link(info.host_link),
        gpu: GpuShape {
            dies: node.dies,
            shader_engines: node.shader_engines,
            arrays_per_engine: node.arrays_per_engine,
            simds_per_unit: node.simds_per_unit,
            waves_per_unit: node.waves_per_unit,
            memory_width: info.vram.width_bits,
            memory_mhz: info.vram.clock_mhz,
            hive: node.hive_id,
        },
        ..AgentInfo::default()
    }
}

/// The connection from one GPU to another's memory, if there is one.
pub(super) fn link(gpu: &Gpu, peer: &Gpu) -> Option<Link> {
    /// The driver's weight for one hop of xGMI.
    const HOP: u32 = 15;
    let (near, far) = (gpu.info().host_link, peer.info().host_link);
    let link = match gpu.info().is_in_hive_with(peer.info()) {
        true => {
            Link { xgmi: true, atomics: true, coherent: true, distance: HOP, ..Link::default() }
        }
        false => Link {
            atomics: near.atomics && far.atomics,
            distance: near.weight + far.weight,
            latency: [0, 1].map(|end| near.latency[end].saturating_add(far.latency[end])),
            bandwidth: [0, 1].map(|end| near.bandwidth[end].min(far.bandwidth[end])),
            ..Link::default()
        },
    };
    gpu.can_reach(peer).then_some(link)
}
