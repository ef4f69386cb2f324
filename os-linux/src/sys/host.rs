//! What Linux says about the machine.

use aqlite_core::runtime::os::HostInfo;
use core::ffi::c_int;
use core::fmt::{self, Write};

pub fn describe() -> HostInfo {
    let buffer = &mut [0; 512];
    let text = read(format_args!("/proc/cpuinfo"), buffer).unwrap_or_default();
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

/// Opens a file that programs which the process executes do not inherit, or returns `errno`.
pub(super) fn open(path: fmt::Arguments<'_>, flags: c_int) -> Result<c_int, c_int> {
    let mut text = heapless::String::<512>::new();
    write!(text, "{path}\0").map_err(|_| libc::ENAMETOOLONG)?;
    // SAFETY: the path is terminated, and the flags create nothing.
    match unsafe { libc::open(text.as_ptr().cast(), flags | libc::O_CLOEXEC) } {
        ..0 => Err(super::memory::errno()),
        file => Ok(file),
    }
}

/// As much of a file as one read brings, or `errno`.
pub(super) fn read<'a>(path: fmt::Arguments<'_>, buffer: &'a mut [u8]) -> Result<&'a [u8], c_int> {
    let file = open(path, libc::O_RDONLY)?;
    // SAFETY: the buffer is writable for its length.
    let count = unsafe { libc::read(file, buffer.as_mut_ptr().cast(), buffer.len()) };
    let text = buffer.get(..count as usize).ok_or_else(super::memory::errno);
    // SAFETY: the descriptor is ours. Linux frees it whatever the result, and nothing was written.
    unsafe { libc::close(file) };
    text
}

pub(super) fn setting(name: c_int) -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(name) }.max(0) as usize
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
    read(path, buffer).unwrap_or_default()
}

/// Writes the kernel's release and the machine's architecture.
#[cfg(feature = "selftest")]
pub fn write_version(out: &mut dyn Write) -> fmt::Result {
    // SAFETY: the structure is plain bytes, and `uname` leaves C strings in it.
    unsafe {
        let mut names: libc::utsname = core::mem::zeroed();
        libc::uname(&mut names);
        let [release, machine] = [&names.release, &names.machine]
            .map(|name| core::ffi::CStr::from_ptr(name.as_ptr()).to_bytes());
        write!(out, "Linux {} on {}", release.escape_ascii(), machine.escape_ascii())
    }
}
