//! What Linux says about the machine.

use super::{Errno, checked, read_file, setting};
use aqlite_core::runtime::os::HostInfo;
use core::ffi::CStr;

pub fn describe() -> HostInfo {
    let buffer = &mut [0; 512];
    let text = read_file(format_args!("/proc/cpuinfo"), buffer).unwrap_or_default();
    let mut host = HostInfo {
        name: field(text, b"model name").iter().copied().take(63).collect(),
        cores: setting(libc::_SC_NPROCESSORS_ONLN) as u32,
        clock_mhz: leading_number(field(text, b"cpu MHz")) as u32,
        cache_sizes: [0; 4],
    };
    for index in 0..5 {
        let level = leading_number(cache_attribute(index, "level", buffer)) as usize;
        if let Some(size) = host.cache_sizes.get_mut(level.wrapping_sub(1))
            && !cache_attribute(index, "type", buffer).starts_with(b"Instruction")
        {
            // The file reads like `32K`.
            *size = (leading_number(cache_attribute(index, "size", buffer)) as u32)
                .saturating_mul(1024);
        }
    }
    host
}

/// The size of the machine's memory, as far as a pointer can reach.
pub fn memory_bytes() -> usize {
    setting(libc::_SC_PHYS_PAGES).saturating_mul(super::memory::page_size())
}

/// A nonzero number that differs in a forked child.
pub fn process_id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::getpid() as u32 }
}

/// A number that no other process can guess.
pub fn random() -> Result<u64, Errno> {
    let mut number: u64 = 0;
    // SAFETY: the number is writable. So few bytes come whole, or not at all.
    checked(unsafe { libc::getrandom((&raw mut number).cast(), 8, 0) }).map(|_| number)
}

/// An environment variable's value. It is to be used at once, since the program may change it.
pub fn variable(name: &CStr) -> Option<&CStr> {
    // SAFETY: the name is a C string, and so is a result that is not null.
    unsafe {
        let value = libc::getenv(name.as_ptr());
        (!value.is_null()).then(|| CStr::from_ptr(value))
    }
}

pub(super) fn leading_number(text: &[u8]) -> u64 {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |number: u64, digit| number.wrapping_mul(10).wrapping_add((digit - b'0').into()))
}

/// The value on the first `key : value` line of `/proc/cpuinfo`, or nothing.
fn field<'a>(text: &'a [u8], key: &[u8]) -> &'a [u8] {
    let rest = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(key));
    rest.and_then(|rest| rest.trim_ascii().strip_prefix(b":")).unwrap_or_default().trim_ascii()
}

fn cache_attribute<'a>(index: u8, name: &str, buffer: &'a mut [u8]) -> &'a [u8] {
    let path = format_args!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}");
    read_file(path, buffer).unwrap_or_default()
}

/// Writes the kernel's release and the machine's architecture.
#[cfg(feature = "selftest")]
pub fn write_version(out: &mut dyn core::fmt::Write) -> core::fmt::Result {
    let mut names: libc::utsname = super::zeroed();
    // SAFETY: the call writes only the structure.
    unsafe { libc::uname(&mut names) };
    let fields =
        [names.release, names.machine].map(|name| name.map(|letter| letter.to_ne_bytes()[0]));
    let [release, machine] = fields
        .each_ref()
        .map(|name| CStr::from_bytes_until_nul(name).unwrap_or_default().to_bytes());
    write!(out, "Linux {} on {}", release.escape_ascii(), machine.escape_ascii())
}
