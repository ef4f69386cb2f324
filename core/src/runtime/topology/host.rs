//! The host's description and pools.

use super::{AgentInfo, Name, PoolInfo};
use crate::runtime::memory::PoolKind;
use crate::runtime::os;

pub fn describe() -> AgentInfo {
    let host = os::get().describe();
    let name = Name::truncated(if host.name.is_empty() { b"CPU" } else { &host.name });
    AgentInfo {
        name,
        product: name,
        vendor: Name::truncated(b"CPU"),
        full_profile: true,
        compute_units: host.cores,
        clock_mhz: host.clock_mhz,
        timestamp_hz: 1_000_000_000,
        cache_sizes: host.cache_sizes,
        cache_line_size: 64,
        ..AgentInfo::default()
    }
}

/// The kinds of system memory, in the order in which ROCr lists them.
pub fn pools() -> [PoolInfo; 3] {
    let size = os::get().memory_bytes();
    [PoolKind::Fine, PoolKind::Kernarg, PoolKind::Coarse]
        .map(|kind| PoolInfo::new(kind, size, true))
}
