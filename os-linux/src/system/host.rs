//! Describes the machine that the process runs on.

use super::{AgentInfo, Name, PoolInfo, PoolKind};
use core::ffi::CStr;

/// The start of a small file, or nothing.
fn read<'a>(path: &CStr, buffer: &'a mut [u8]) -> &'a [u8] {
    // SAFETY: the path is a C string, the buffer is writable, and the descriptor is ours.
    let length = unsafe {
        let file = libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        if file < 0 {
            return &[];
        }
        let length = libc::read(file, buffer.as_mut_ptr().cast(), buffer.len());
        libc::close(file);
        length
    };
    buffer.get(..length as usize).unwrap_or_default()
}

fn setting(name: libc::c_int) -> usize {
    // SAFETY: always allowed.
    unsafe { libc::sysconf(name) }.max(0) as usize
}

fn leading_number(text: &[u8]) -> u32 {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits
        .fold(0, |number: u32, digit| number.wrapping_mul(10).wrapping_add(u32::from(digit - b'0')))
}

/// The value on the first `key : value` line of `/proc/cpuinfo`.
fn field<'a>(text: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    let rest = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(key))?;
    Some(rest.trim_ascii_start().strip_prefix(b":")?.trim_ascii())
}

fn cache_attribute<'a>(index: u8, name: &[u8], buffer: &'a mut [u8]) -> &'a [u8] {
    let parts: [&[u8]; 3] =
        [b"/sys/devices/system/cpu/cpu0/cache/index", &[b'0' + index, b'/'], name];
    let mut path = [0; 80];
    path.iter_mut().zip(parts.into_iter().flatten()).for_each(|(place, byte)| *place = *byte);
    CStr::from_bytes_until_nul(&path).map_or(&[], |path| read(path, buffer))
}

/// The host agent: it owns the system's memory and has no queues.
pub fn describe() -> AgentInfo {
    let buffer = &mut [0; 512];
    let text = read(c"/proc/cpuinfo", buffer);
    let name = Name::truncated(field(text, b"model name").unwrap_or(b"CPU"));
    let mut info = AgentInfo {
        name,
        product: name,
        vendor: Name::truncated(b"CPU"),
        full_profile: true,
        compute_units: setting(libc::_SC_NPROCESSORS_ONLN) as u32,
        clock_mhz: field(text, b"cpu MHz").map_or(0, leading_number),
        timestamp_hz: 1_000_000_000,
        cache_line_size: 64,
        ..AgentInfo::default()
    };
    for index in 0..5 {
        let level = leading_number(cache_attribute(index, b"level", buffer)) as usize;
        if let Some(size) = info.cache_sizes.get_mut(level.wrapping_sub(1))
            && !cache_attribute(index, b"type", buffer).starts_with(b"Instruction")
        {
            // The file reads like `32K`.
            *size = leading_number(cache_attribute(index, b"size", buffer)).saturating_mul(1024);
        }
    }
    info
}

/// The kinds of system memory, in the order in which ROCr lists them.
pub fn pools() -> [PoolInfo; 3] {
    let size = setting(libc::_SC_PHYS_PAGES).saturating_mul(setting(libc::_SC_PAGESIZE));
    [PoolKind::Fine, PoolKind::Kernarg, PoolKind::Coarse]
        .map(|kind| PoolInfo::new(kind, size, true))
}
