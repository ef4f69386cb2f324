//! What [`System`](crate::runtime::system::System) needs of a GPU.

use super::discovery::Reader;
use super::gpu::Gpu;
use crate::Result;
use crate::amdgpu::property;

impl Gpu {
    /// The GPU's counter and [`Runtime::now`](crate::runtime::Runtime::now), read together.
    pub fn read_clocks(&self) -> Result<(u64, u64)> {
        self.device.read_clocks().map(|pair| (pair.ticks, pair.nanos))
    }

    /// Whether it reaches `peer` over xGMI.
    pub(crate) fn is_in_hive_with(&self, peer: &Gpu) -> bool {
        self.info().xgmi_peers.contains(peer.info().space)
    }

    /// The sizes of the data caches from level 1, and the size of a line, in bytes.
    pub(crate) fn caches(&self) -> ([u32; 4], u32) {
        const DATA: u64 = 1;
        let (mut reader, node) = (Reader::new(), self.info().node_number);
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
