//! Finding the GPUs in the driver's topology, and taking hold of those that may be used.

use super::diagnosis::Diagnosis;
use super::driver::{
    self, DeviceNode, File, GpuSet, MAX_GPUS, PROCESS, Plain, ProcessLock, SpaceId,
};
use super::driver::{WithArray, errno};
use super::settings;
use super::uapi::{self, Apertures, DrmInfo, GetApertures, SetXnackMode};
use crate::amdgpu::{Chip, Family, Link, MemoryBank, Node, Selector, property, version_number};
use crate::log;
use crate::log::Text;
use core::ffi::{CStr, c_int};
use core::fmt::{self, Write};
use heapless::Vec;

/// What is known about a GPU once it is found. None of it changes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The number of its node in the driver's topology.
    pub node_number: u32,
    /// The driver's name for it.
    pub driver_id: u32,
    /// `N` in the driver's interface version, 1.`N`.
    pub driver_minor_version: u32,
    /// Its chip, size and abilities.
    pub node: Node,
    /// The chip whose code it runs: its own, unless `HSA_OVERRIDE_GFX_VERSION` names another.
    pub target: Chip,
    /// Its memory.
    pub vram: MemoryBank,
    /// How it reaches host memory.
    pub host_link: Link,
    /// The graphics driver's number for its family.
    pub family: u32,
    /// Its PCI revision, which tells products with one device id apart.
    pub pci_revision: u32,
    /// The nominal rate of its timestamps, in Hz.
    pub timestamp_hz: u64,
    /// Whether it shares the host's memory.
    pub is_apu: bool,
    /// Whether it replays accesses that fault, which code objects must be built for.
    pub xnack: bool,
    /// Where kernels see their group memory.
    pub group_aperture: u64,
    /// Where kernels see their private memory.
    pub private_aperture: u64,
    pub(super) space: SpaceId,
    /// The other GPUs whose VRAM it can reach.
    pub(super) peers: GpuSet,
    /// Those of them that it reaches over xGMI.
    pub(super) xgmi_peers: GpuSet,
    /// For each of those, by its [`SpaceId`], the SDMA engine that is wired to it, if one is.
    pub(super) peer_engines: [Option<u8>; MAX_GPUS],
}

/// A GPU that this process can open.
struct Candidate {
    node_number: u32,
    gpu_id: u32,
    unique_id: u64,
    /// Taken when the GPU is chosen.
    render_node: Option<File>,
}

impl GpuInfo {
    /// The SDMA engine that the driver recommends for copies to `peer`, if it singles one out.
    pub fn preferred_engine(&self, peer: &Self) -> Option<u8> {
        self.peer_engines[peer.space.index()]
    }

    /// Whether it reaches `peer` over xGMI.
    pub(crate) fn is_in_hive_with(&self, peer: &Self) -> bool {
        self.xgmi_peers.contains(peer.space)
    }

    /// The sizes of the data caches from level 1, and the size of a line, in bytes.
    pub(crate) fn caches(&self) -> ([u32; 4], u32) {
        const DATA: u64 = 1;
        let (mut reader, node) = (Reader::new(), self.node_number);
        let count = reader.properties(node).ok().and_then(|text| property(text, "caches_count"));
        let (count, mut sizes, mut line) = (count.unwrap_or(0), [0; 4], 64);
        // The driver lists every compute unit's first level, by the hundred, and the others last.
        for index in (0..count.min(1)).chain(count.saturating_sub(3).max(1)..count) {
            let text = reader.part(node, "caches", index).unwrap_or_default();
            let get = |name: &str| property(text, name).unwrap_or(0);
            if let Some(size @ 0) = sizes.get_mut((get("level") as usize).wrapping_sub(1))
                && get("type") & DATA != 0
            {
                *size = (get("size") as u32).saturating_mul(1024);
                if get("level") == 2 && get("cache_line_size") != 0 {
                    line = get("cache_line_size") as u32;
                }
            }
        }
        (sizes, line)
    }
}

/// Reads the topology's files, none of which is longer than a page.
struct Reader([u8; 4096]);

impl Reader {
    fn new() -> Self {
        Self([0; _])
    }

    fn read(&mut self, file: fmt::Arguments<'_>) -> Result<&[u8], c_int> {
        let len = driver::os().read_topology(file, &mut self.0)?;
        Ok(self.0.get(..len).unwrap_or(&self.0))
    }

    fn node_file(&mut self, node: u32, file: fmt::Arguments<'_>) -> Result<&[u8], Diagnosis> {
        self.read(format_args!("nodes/{node}/{file}"))
            .map_err(|errno| Diagnosis::Topology { node, errno })
    }

    fn properties(&mut self, node: u32) -> Result<&[u8], Diagnosis> {
        self.node_file(node, format_args!("properties"))
    }

    /// The properties of one of a node's banks, links or caches.
    fn part(&mut self, node: u32, folder: &str, index: u64) -> Result<&[u8], Diagnosis> {
        self.node_file(node, format_args!("{folder}/{index}/properties"))
    }

    /// The number that changes whenever a GPU comes or goes.
    fn generation(&mut self) -> Option<u64> {
        property(self.read(format_args!("generation_id")).ok()?, "")
    }

    /// `None` for a CPU.
    fn candidate(&mut self, node_number: u32) -> Result<Option<Candidate>, Diagnosis> {
        let gpu_id = self.node_file(node_number, format_args!("gpu_id"))?;
        let Some(gpu_id @ 1..) = property(gpu_id, "") else {
            return Ok(None);
        };
        let text = self.properties(node_number)?;
        let minor = property(text, "drm_render_minor").unwrap_or(0) as u32;
        let render_node = File::open(DeviceNode::Render(minor))
            .map_err(|errno| Diagnosis::RenderNode { minor, errno })?;
        Ok(Some(Candidate {
            node_number,
            gpu_id: gpu_id as u32,
            unique_id: property(text, "unique_id").unwrap_or(0),
            render_node: Some(render_node),
        }))
    }

    /// Describes a chosen GPU and acquires its address space.
    fn adopt(
        &mut self,
        lock: &ProcessLock,
        candidate: &Candidate,
        render_node: File,
    ) -> Result<GpuInfo, Diagnosis> {
        let node_number = candidate.node_number;
        let text = self.properties(node_number)?;
        let node = Node::parse(text).ok_or(Diagnosis::UnknownChip {
            node: node_number,
            version: property(text, "gfx_target_version").unwrap_or(0) as u32,
        })?;
        let mut vram = MemoryBank::default();
        for index in 0..property(text, "mem_banks_count").unwrap_or(0) {
            if let Some(bank) = MemoryBank::parse(self.part(node_number, "mem_banks", index)?) {
                vram = MemoryBank { bytes: vram.bytes.saturating_add(bank.bytes), ..bank };
            }
        }
        let space = PROCESS.acquire(lock, candidate.gpu_id, render_node)?;
        // Only the graphics driver knows these.
        let mut device = [0; uapi::DEVICE_INFO_WORDS];
        DrmInfo { query: uapi::AMDGPU_INFO_DEV_INFO, ..Default::default() }
            .call_with(space.get().render_node(), &mut device)?;
        Ok(GpuInfo {
            node_number,
            driver_id: candidate.gpu_id,
            driver_minor_version: PROCESS.minor_version.load(core::sync::atomic::Ordering::Relaxed),
            node,
            target: target_of(node_number, node.chip),
            vram,
            host_link: Link::default(),
            family: device[uapi::DEVICE_INFO_FAMILY],
            pci_revision: device[uapi::DEVICE_INFO_PCI_REVISION],
            timestamp_hz: u64::from(device[uapi::DEVICE_INFO_COUNTER_KHZ]) * 1000,
            is_apu: device[uapi::DEVICE_INFO_FLAGS] & uapi::AMDGPU_IDS_FLAGS_FUSION != 0,
            xnack: false,
            group_aperture: 0,
            private_aperture: 0,
            space,
            peers: GpuSet::default(),
            xgmi_peers: GpuSet::default(),
            peer_engines: [None; _],
        })
    }

    /// Fills in the links from `gpu` to the host and to the other `gpus`.
    fn link(
        &mut self,
        gpu: &mut GpuInfo,
        gpus: &[GpuInfo],
        cpu_nodes: u32,
    ) -> Result<(), Diagnosis> {
        let text = self.properties(gpu.node_number)?;
        let counts = ["p2p_links_count", "io_links_count"].map(|name| property(text, name));
        // The direct links come last, so that the host link is the nearest CPU's.
        for (folder, count) in ["p2p_links", "io_links"].into_iter().zip(counts) {
            for index in 0..count.unwrap_or(0) {
                let link = match self.part(gpu.node_number, folder, index) {
                    // The driver withholds links to GPUs outside the process's device group.
                    Err(Diagnosis::Topology { errno: errno::EPERM, .. }) => None,
                    text => Link::parse(text?),
                };
                let Some(link) = link else { continue };
                if link.to_node < cpu_nodes {
                    gpu.host_link = link;
                }
                let Some(peer) = gpus.iter().find(|peer| peer.node_number == link.to_node) else {
                    continue;
                };
                if link.xgmi {
                    gpu.xgmi_peers = gpu.xgmi_peers.with(peer.space);
                    gpu.peer_engines[peer.space.index()] =
                        link.sdma_engine.filter(|_| gpu.node.chip.family() == Family::Gfx94);
                }
                if link.xgmi || (link.peer_dma && peer.vram.host_visible) {
                    gpu.peers = gpu.peers.with(peer.space);
                }
            }
        }
        Ok(())
    }
}

/// The chip that `HSA_OVERRIDE_GFX_VERSION_<node>`, or else that variable without a number, has
/// `chip` pass for.
fn target_of(node_number: u32, chip: Chip) -> Chip {
    const GENERAL: &CStr = c"HSA_OVERRIDE_GFX_VERSION";
    let mut numbered = Vec::<u8, 40>::new();
    _ = write!(numbered, "{}_{node_number}\0", Text(GENERAL.to_bytes()));
    let names = [CStr::from_bytes_until_nul(&numbered).unwrap_or(GENERAL), GENERAL];
    let is_set =
        |&name| Some((name, driver::os().variable(name).filter(|value| !value.is_empty())?));
    let Some((name, value)) = names.iter().find_map(is_set) else { return chip };
    match version_number(value).and_then(Chip::from_version) {
        Some(target) if target.generation() == chip.generation() => target,
        _ => {
            let (name, value) = (Text(name.to_bytes()), Text(value));
            log!(Warn, "{name}={value} is ignored: it names no chip of {chip}'s generation");
            chip
        }
    }
}

/// Any past the first few are left out.
pub(super) type Diagnoses = Vec<Diagnosis, 16>;

/// What a search found.
pub(super) struct Findings<'a> {
    pub gpus: Vec<GpuInfo, MAX_GPUS>,
    pub diagnoses: &'a mut Diagnoses,
}

impl Findings<'_> {
    /// Searches the topology of a driver that is open.
    pub fn search(&mut self, lock: &ProcessLock) {
        let mut reader = Reader::new();
        // A GPU that comes or goes renumbers the nodes under the search.
        for _ in 0..3 {
            let generation = reader.generation();
            self.gpus.clear();
            self.diagnoses.clear();
            if let Err(diagnosis) = self.search_once(lock, &mut reader) {
                self.gpus.clear();
                self.note(diagnosis);
            }
            if reader.generation() == generation {
                break;
            }
        }
        if self.gpus.is_empty() && self.diagnoses.is_empty() {
            self.note(Diagnosis::NoGpu);
        }
    }

    fn note(&mut self, diagnosis: Diagnosis) {
        if !self.diagnoses.contains(&diagnosis) {
            let _ = self.diagnoses.push(diagnosis);
        }
    }

    fn search_once(&mut self, lock: &ProcessLock, reader: &mut Reader) -> Result<(), Diagnosis> {
        let mut candidates = Vec::<Candidate, MAX_GPUS>::new();
        let (mut nodes, mut cpu_nodes) = (0, 0);
        loop {
            match reader.candidate(nodes) {
                Ok(None) => cpu_nodes = nodes + 1,
                Ok(Some(candidate)) => {
                    if candidates.push(candidate).is_err() {
                        self.note(Diagnosis::TooManyGpus);
                    }
                }
                Err(Diagnosis::Topology { errno: errno::ENOENT, .. }) if nodes > 0 => break,
                // The driver's answer for a GPU outside the process's device group.
                Err(other @ Diagnosis::Topology { errno: errno::EPERM, .. }) if nodes > 0 => {
                    self.note(other)
                }
                Err(other @ Diagnosis::Topology { .. }) => return Err(other),
                Err(other) => self.note(other),
            }
            nodes += 1;
        }

        self.choose(lock, reader, &mut candidates);
        for index in 0..self.gpus.len() {
            let mut gpu = self.gpus[index];
            reader.link(&mut gpu, &self.gpus, cpu_nodes)?;
            self.gpus[index] = gpu;
        }
        if self.gpus.is_empty() { Ok(()) } else { self.ask_driver(nodes) }
    }

    /// Adopts the GPUs that `ROCR_VISIBLE_DEVICES` lists, in its order, up to its first entry
    /// that names none or repeats one.
    fn choose(&mut self, lock: &ProcessLock, reader: &mut Reader, candidates: &mut [Candidate]) {
        let mut list = driver::os().variable(c"ROCR_VISIBLE_DEVICES").map(Selector::list);
        for chosen in 0..candidates.len() {
            let index = match &mut list {
                None => Some(chosen),
                Some(list) => list
                    .next()
                    .and_then(|entry| entry.find(candidates.iter().map(|gpu| gpu.unique_id))),
            };
            let Some((render_node, candidate)) = index
                .and_then(|index| candidates.get_mut(index))
                .and_then(|candidate| Some((candidate.render_node.take()?, candidate)))
            else {
                return self.note(Diagnosis::Hidden { count: (candidates.len() - chosen) as u32 });
            };
            match reader.adopt(lock, candidate, render_node) {
                Ok(gpu) => drop(self.gpus.push(gpu)),
                Err(diagnosis) => self.note(diagnosis),
            }
        }
    }

    /// Fills in what only the driver can say.
    fn ask_driver(&mut self, nodes: u32) -> Result<(), Diagnosis> {
        let mut apertures = [Apertures::default(); MAX_GPUS];
        // The driver refuses a count above that of its nodes.
        let count = MAX_GPUS.min(nodes as usize);
        GetApertures::default().call_with(PROCESS.kfd(), &mut apertures[..count])?;

        let mut xnack = false;
        if self.gpus.iter().any(|gpu| gpu.node.chip.has_xnack()) {
            // A negative mode only asks.
            let mode = |xnack_enabled: i32| SetXnackMode { xnack_enabled }.call();
            xnack = match settings::switch(c"HSA_XNACK") {
                Some(wanted) if mode(wanted.into()).is_ok() => wanted,
                _ => match mode(-1) {
                    // A kernel built without shared virtual memory has no XNACK to ask about.
                    Err(refusal) if c_int::from(refusal.errno) == errno::EPERM => false,
                    answer => answer?.xnack_enabled != 0,
                },
            };
        }
        for gpu in &mut self.gpus {
            let own = apertures.iter().find(|entry| entry.gpu_id == gpu.driver_id);
            let own = own.ok_or(Diagnosis::TooManyGpus)?;
            // Signals and buffers have one address on both sides, and stacks lie above them.
            if apertures.as_ptr().addr() as u64 > own.gpuvm_limit {
                return Err(Diagnosis::AddressSpace { limit: own.gpuvm_limit });
            }
            (gpu.group_aperture, gpu.private_aperture) = (own.lds_base, own.scratch_base);
            gpu.xnack = xnack && gpu.node.chip.has_xnack();
        }
        Ok(())
    }
}
