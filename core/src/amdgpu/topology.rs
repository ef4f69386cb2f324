//! The text that the driver publishes under `/sys/devices/virtual/kfd/kfd/topology`.

use super::Chip;

fn number(text: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(core::str::from_utf8(text.trim_ascii()).ok()?, radix).ok()
}

/// The number after `name` in a file of `name decimal` lines. With an empty name, the number
/// in a file that holds nothing else.
pub fn property(text: &[u8], name: &str) -> Option<u64> {
    text.split(|&byte| byte == b'\n').find_map(|line| {
        number(line.strip_prefix(name.as_bytes())?, 10)
            .filter(|_| name.is_empty() || line.get(name.len()) == Some(&b' '))
    })
}

/// The `gfx_target_version` of a version that is written like `10.3.1`.
pub fn version_number(text: &[u8]) -> Option<u32> {
    let mut parts =
        text.split(|&byte| byte == b'.').map(|part| number(part, 10).filter(|&n| n < 100));
    let version = parts.next()?? * 10_000 + parts.next()?? * 100 + parts.next()??;
    parts.next().is_none().then_some(version as u32)
}

/// The name of a card, from a list like libdrm's `amdgpu.ids`, whose lines read
/// `744C, C8, AMD Radeon RX 7900 XTX`. Data-centre cards that an old list lacks are known anyway.
pub fn product_name(list: &[u8], device: u32, revision: u32) -> Option<&[u8]> {
    let listed = list.split(|&byte| byte == b'\n').find_map(|line| {
        let mut fields = line.splitn(3, |&byte| byte == b',');
        let mut next_is = |wanted: u32| number(fields.next()?, 16).filter(|&n| n == wanted.into());
        next_is(device).and_then(|_| next_is(revision))?;
        fields.next().map(<[u8]>::trim_ascii)
    });
    listed.or(match device {
        0x738C => Some(b"AMD Instinct MI100"),
        0x7408 => Some(b"AMD Instinct MI250X"),
        0x740C => Some(b"AMD Instinct MI250X / MI250"),
        0x740F => Some(b"AMD Instinct MI210"),
        0x74A0 => Some(b"AMD Instinct MI300A"),
        0x74A1 => Some(b"AMD Instinct MI300X"),
        0x74A2 => Some(b"AMD Instinct MI308X"),
        0x74A5 => Some(b"AMD Instinct MI325X"),
        0x74B5 => Some(b"AMD Instinct MI300X VF"),
        0x75A0 => Some(b"AMD Instinct MI350X"),
        0x75A3 => Some(b"AMD Instinct MI355X"),
        _ => None,
    })
}

/// As [`property`], with 0 for one that is missing.
#[inline(never)]
fn property_or_zero(text: &[u8], name: &str) -> u64 {
    property(text, name).unwrap_or(0)
}

bitflags::bitflags! {
    /// The bits of a node's `capability` property that matter here.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        /// Doorbells have 64 bits and take packet ids.
        const AQL_DOORBELLS = 2 << 12;
        /// SRAM error correction is on.
        const SRAM_ECC = 1 << 26;
        /// Shared virtual memory.
        const SVM = 1 << 27;
        /// The host reaches VRAM coherently.
        const COHERENT_HOST_ACCESS = 1 << 28;
        /// The firmware reports queue exceptions through the driver.
        const REPORTS_EXCEPTIONS = 1 << 29;
        const _ = !0;
    }
}

impl Capabilities {
    /// The chip's revision.
    pub const fn revision(self) -> u32 {
        self.bits() >> 22 & 0xF
    }

    /// How many addresses a debugger can watch.
    pub const fn watch_points(self) -> u32 {
        1 << (self.bits() >> 8 & 0xF)
    }
}

/// A GPU node's `properties` file. Counts cover all of the node's compute dies. Sizes that are
/// computed from a node rely on the bounds that [`Node::parse`] checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// The chip.
    pub chip: Chip,
    /// Compute dies (XCCs).
    pub dies: u32,
    /// Shader engines.
    pub shader_engines: u32,
    /// Shader arrays in each engine.
    pub arrays_per_engine: u32,
    /// Compute units.
    pub compute_units: u32,
    /// SIMDs in each compute unit.
    pub simds_per_unit: u32,
    /// Waves that each compute unit can hold.
    pub waves_per_unit: u32,
    /// Waves with scratch memory that each compute unit can hold.
    pub scratch_waves_per_unit: u32,
    /// Lanes in a wave, unless a kernel chooses otherwise.
    pub wave_lanes: u32,
    /// Group memory for each workgroup.
    pub group_memory_bytes: u32,
    /// Hardware barriers for cooperative launches.
    pub global_barriers: u32,
    /// SDMA engines for the host link.
    pub sdma_engines: u32,
    /// SDMA engines for xGMI links.
    pub xgmi_sdma_engines: u32,
    /// What the driver and firmware can do.
    pub capabilities: Capabilities,
    /// The command processor's firmware version.
    pub firmware: u32,
    /// The SDMA engines' firmware version.
    pub sdma_firmware: u32,
    /// The highest shader clock.
    pub clock_mhz: u32,
    /// The PCI device id.
    pub device_id: u32,
    /// The PCI domain.
    pub pci_domain: u32,
    /// The PCI bus, device and function.
    pub pci_location: u32,
    /// `N` in `/dev/dri/renderDN`.
    pub render_minor: u32,
    /// The serial number, or 0.
    pub unique_id: u64,
    /// The xGMI hive, or 0.
    pub hive_id: u64,
    /// The context-save and control-stack sizes, which only recent drivers publish.
    pub(super) published_save_sizes: [u32; 2],
}

impl Node {
    /// Reads a node's properties. `None` if the chip is unknown or the counts make no sense.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let wide = |name: &str| property_or_zero(text, name);
        let get = |name: &str| wide(name) as u32;
        // Counts are bounded, so that the sizes computed from them cannot overflow.
        let count = |name: &str, most: u32| {
            u32::try_from(wide(name)).ok().filter(|count| (1..=most).contains(count))
        };
        let simds_per_unit = count("simd_per_cu", 16)?;
        let arrays_per_engine = count("simd_arrays_per_engine", 16)?;
        let node = Self {
            chip: Chip::from_version(get("gfx_target_version"))?,
            dies: count("num_xcc", 16).unwrap_or(1),
            shader_engines: count("array_count", 1024)? / arrays_per_engine,
            arrays_per_engine,
            compute_units: count("simd_count", 1024 * simds_per_unit)? / simds_per_unit,
            simds_per_unit,
            waves_per_unit: count("max_waves_per_simd", 64)? * simds_per_unit,
            scratch_waves_per_unit: count("max_slots_scratch_cu", 1024)?,
            wave_lanes: get("wave_front_size"),
            group_memory_bytes: count("lds_size_in_kb", 1024)? * 1024,
            global_barriers: get("num_gws"),
            sdma_engines: get("num_sdma_engines"),
            xgmi_sdma_engines: get("num_sdma_xgmi_engines"),
            capabilities: Capabilities::from_bits_retain(get("capability")),
            firmware: get("fw_version"),
            sdma_firmware: get("sdma_fw_version"),
            clock_mhz: get("max_engine_clk_fcompute"),
            device_id: get("device_id"),
            pci_domain: get("domain"),
            pci_location: get("location_id"),
            render_minor: get("drm_render_minor"),
            unique_id: wide("unique_id"),
            hive_id: wide("hive_id"),
            published_save_sizes: [get("cwsr_size"), get("ctl_stack_size")],
        };
        let usable = node.shader_engines >= node.dies
            && node.compute_units >= node.shader_engines
            && node.capabilities.contains(Capabilities::AQL_DOORBELLS);
        usable.then_some(node)
    }
}

/// A GPU's `mem_banks/N/properties` file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryBank {
    /// The size.
    pub bytes: u64,
    /// Whether the host can map all of it (a large BAR).
    pub host_visible: bool,
    /// The bus width.
    pub width_bits: u32,
    /// The highest memory clock.
    pub clock_mhz: u32,
}

impl MemoryBank {
    /// Reads a bank's properties. `None` if it is not VRAM.
    pub fn parse(text: &[u8]) -> Option<Self> {
        const VISIBLE_VRAM: u64 = 1;
        const HIDDEN_VRAM: u64 = 2;
        let get = |name: &str| property_or_zero(text, name);
        let heap = get("heap_type");
        matches!(heap, VISIBLE_VRAM | HIDDEN_VRAM).then(|| Self {
            bytes: get("size_in_bytes"),
            host_visible: heap == VISIBLE_VRAM,
            width_bits: get("width") as u32,
            clock_mhz: get("mem_clk_max") as u32,
        })
    }
}

/// A node's `io_links/N/properties` or `p2p_links/N/properties` file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// The node at the other end.
    pub to_node: u32,
    /// xGMI rather than PCIe.
    pub xgmi: bool,
    /// Whether 64-bit atomic operations cross it.
    pub atomics: bool,
    /// Whether it keeps caches coherent.
    pub coherent: bool,
    /// Whether one GPU can reach another's VRAM over it.
    pub peer_dma: bool,
    /// The driver's measure of distance.
    pub weight: u32,
    /// The least and greatest latency, in nanoseconds.
    pub latency: [u32; 2],
    /// The least and greatest bandwidth, in MB/s.
    pub bandwidth: [u32; 2],
    /// The SDMA engine that the driver recommends for it, if it names exactly one.
    pub sdma_engine: Option<u8>,
}

impl Link {
    /// Reads a link's properties. `None` if it leads nowhere.
    pub fn parse(text: &[u8]) -> Option<Self> {
        const XGMI: u64 = 11;
        const FLAGS_VALID: u64 = 1;
        const NOT_COHERENT: u64 = 1 << 1;
        const NO_64_BIT_ATOMICS: u64 = 1 << 3;
        const NO_PEER_DMA: u64 = 1 << 4;
        let flags = property(text, "flags").filter(|flags| flags & FLAGS_VALID != 0).unwrap_or(0);
        let get = |name: &str| property_or_zero(text, name) as u32;
        let engines = get("recommended_sdma_engine_id_mask");
        Some(Self {
            to_node: property(text, "node_to")? as u32,
            xgmi: property(text, "type") == Some(XGMI),
            atomics: flags & NO_64_BIT_ATOMICS == 0,
            coherent: flags & NOT_COHERENT == 0,
            peer_dma: flags & NO_PEER_DMA == 0,
            weight: get("weight"),
            latency: [get("min_latency"), get("max_latency")],
            bandwidth: [get("min_bandwidth"), get("max_bandwidth")],
            sdma_engine: engines.is_power_of_two().then_some(engines.trailing_zeros() as u8),
        })
    }
}

/// One entry of `ROCR_VISIBLE_DEVICES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector<'a>(&'a [u8]);

impl<'a> Selector<'a> {
    /// The entries of a comma-separated list.
    pub fn list(text: &'a [u8]) -> impl Iterator<Item = Self> {
        text.split(|&byte| byte == b',').map(|entry| Self(entry.trim_ascii()))
    }

    /// Which of the GPUs with these unique ids the entry names: by position, or as `GPU-` and
    /// the first hex digits of exactly one id.
    pub fn find(self, unique_ids: impl Iterator<Item = u64>) -> Option<usize> {
        let digits = match self.0.split_at_checked(4) {
            Some((prefix, digits)) if prefix.eq_ignore_ascii_case(b"GPU-") => digits,
            _ => {
                let position = number(self.0, 10)?;
                return (position < unique_ids.count() as u64).then_some(position as usize);
            }
        };
        let (wanted, missing_digits) = (number(digits, 16)?, 16usize.checked_sub(digits.len())?);
        let mut matches = unique_ids
            .enumerate()
            .filter(|&(_, id)| id != 0 && id >> (4 * missing_digits) == wanted);
        let (position, _) = matches.next()?;
        matches.next().is_none().then_some(position)
    }
}
