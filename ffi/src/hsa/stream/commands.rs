//! Every command but launches and replays.
//!
//! A range that starts in one of the runtime's allocations must end in it, or in a mapping of
//! virtual memory that adjoins it. `#[export(command)]` adds the parameters that all commands share.

use super::{aqlite_event_t, aqlite_order_t, aqlite_stream_t, enqueue};
use crate::prelude::*;
use aqlite_core::Error;
use aqlite_core::abi::{Condition, Packet};
use aqlite_core::runtime::stream::{Counters, Direction, Pitched, Transfer, Word};
use zerocopy::FromBytes;

/// One side of a pitched copy.
#[repr(C)]
pub struct aqlite_pitched_t {
    /// The box's first byte.
    pub address: *mut c_void,
    /// Bytes from one row to the next; 0 for tight packing.
    pub row_pitch: usize,
    /// Bytes from one slice to the next; 0 for tight packing.
    pub slice_pitch: usize,
}

/// What was counted for one stream.
#[repr(C)]
pub struct aqlite_counters_t {
    /// Dispatches. On the CPU agent each copy and fill is one.
    pub dispatches: u64,
    /// Their workgroups.
    pub workgroups: u64,
    /// The CPU time of the threads that ran them; 0 on a GPU.
    pub cpu_nanoseconds: u64,
    /// Set to 0. Later versions may count more here.
    pub reserved: [u64; 5],
}

const _: () = assert!(core::mem::offset_of!(aqlite_counters_t, reserved) == size_of::<Counters>());

/// What is left of the allocation from `address` on, and whose it is unless it is pageable.
fn locate(system: &System, address: *const c_void) -> Result<(Pitched, Option<u8>), Failure> {
    let start = address.expose_provenance();
    ensure(start != 0, c"an address is null")?;
    let found = system.allocation(start, 1).filter(|found| !found.locked);
    let len = found.map_or(usize::MAX, |found| found.block.address + found.block.size - start);
    Ok((Pitched::linear(start as u64, len as u64), found.map(|found| found.owner)))
}

/// The address of a range that is inside its allocation, if it has one.
fn checked(system: &System, address: *const c_void, size: usize) -> Result<u64, Failure> {
    let (side, _) = locate(system, address)?;
    let fits = size as u64 <= side.len || system.allocation(address.addr(), size).is_some();
    require(fits, Error::OutOfBounds.into()).map(|()| side.address)
}

/// The same for a range whose pages are replaced. Only in an allocation is the rest of the last
/// page sure to be nobody else's.
fn checked_pages(system: &System, address: *const c_void, size: usize) -> Result<u64, Failure> {
    let is_whole = size.is_multiple_of(aqlite_core::runtime::os::get().page_size())
        || locate(system, address)?.1.is_some();
    ensure(is_whole, c"size: not whole pages, outside the runtime's allocations")?;
    checked(system, address, size)
}

pub fn copy_of(
    system: &System,
    sides: [&aqlite_pitched_t; 2],
    size: [usize; 3],
) -> Result<(Transfer, Direction), Failure> {
    let side = |given: &aqlite_pitched_t| {
        let (mut side, owner) = locate(system, given.address)?;
        (side.row_pitch, side.slice_pitch) = (given.row_pitch as u64, given.slice_pitch as u64);
        Ok::<_, Failure>((side, owner))
    };
    let ((to, to_owner), (from, from_owner)) = (side(sides[0])?, side(sides[1])?);
    let direction = match (to_owner, from_owner) {
        (None, None) => Direction::HostToHost,
        (Some(to), Some(from)) if to == from => Direction::DeviceToDevice,
        (None, _) | (Some(0), Some(_)) => Direction::DeviceToHost,
        (_, None | Some(0)) => Direction::HostToDevice,
        _ => Direction::Peer,
    };
    let size = size.map(|length| length as u64);
    let transfer = match Transfer::rectangle(to, from, size) {
        // A side may go on into the next mapping.
        Err(Error::OutOfBounds) => {
            let [to, from] = [to, from].map(|side| Pitched { len: u64::MAX, ..side });
            let transfer = Transfer::rectangle(to, from, size).or(Err(Error::OutOfBounds))?;
            checked(system, sides[0].address, transfer.destination().len as usize)?;
            checked(system, sides[1].address, transfer.source().len as usize)?;
            transfer
        }
        transfer => transfer?,
    };
    Ok((transfer, direction))
}

pub fn linear(address: *const c_void) -> aqlite_pitched_t {
    aqlite_pitched_t { address: address.cast_mut(), row_pitch: 0, slice_pitch: 0 }
}

pub fn fill_of(
    system: &System,
    dst: *mut c_void,
    size: usize,
    pattern: &[u8],
) -> Result<Transfer, Failure> {
    Ok(Transfer::fill(checked(system, dst, size)?, size as u64, pattern)?)
}

/// Does nothing, and completes when all before it has. Like every command, it takes an `order` and
/// gives an `event`, either of which may be null, and it waits for room in a full stream unless it
/// has `AQLITE_ORDER_TRY`. A command that is refused has no effect; one that needs the stream's thread
/// is refused with `HSA_STATUS_ERROR_OUT_OF_RESOURCES` if that cannot start. Memory that it names
/// stays valid until it has ended, and a range outside its allocation is refused with
/// `HSA_STATUS_ERROR_INVALID_INDEX`.
#[export(waits, command)]
fn aqlite_stream_marker() -> hsa_status_t {
    enqueue(&mut |on| on.marker())
}

/// Copies between any two places: host, device, peer or shared memory. This is also how to read.
/// Ranges that overlap are refused with `HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS`.
#[export(waits, command)]
unsafe fn aqlite_stream_copy(dst: *mut c_void, src: *const c_void, size: usize) -> hsa_status_t {
    let (copy, direction) = copy_of(system, [&linear(dst), &linear(src)], [size, 1, 1])?;
    // SAFETY: the program keeps the memory valid until the command has ended.
    enqueue(&mut |on| unsafe { on.transfer(&copy, direction) })
}

/// Copies a box of `width` bytes by `rows` by `slices`.
#[export(waits, command)]
unsafe fn aqlite_stream_copy_box(
    dst: In<aqlite_pitched_t>,
    src: In<aqlite_pitched_t>,
    width: usize,
    rows: usize,
    slices: usize,
) -> hsa_status_t {
    let (copy, direction) = copy_of(system, [dst.get()?, src.get()?], [width, rows, slices])?;
    // SAFETY: the program keeps the memory valid until the command has ended.
    enqueue(&mut |on| unsafe { on.transfer(&copy, direction) })
}

/// Copies from pageable memory through the stream's staging ring, so `src` may be reused at once.
/// With `AQLITE_ORDER_TRY`, or from the stream's own callbacks, it takes at most a quarter of that ring.
#[export(waits, command)]
unsafe fn aqlite_stream_write(dst: *mut c_void, src: In<c_void>, size: usize) -> hsa_status_t {
    let (dst, bytes) = (checked(system, dst, size)?, src.bytes(size)?);
    // SAFETY: the program keeps the memory valid until the command has ended.
    enqueue(&mut |on| unsafe { on.write_raw(dst, bytes) })
}

/// Repeats a pattern of up to 128 bytes a whole number of times.
#[export(waits, command)]
unsafe fn aqlite_stream_fill(
    dst: *mut c_void,
    size: usize,
    pattern: In<c_void>,
    pattern_size: usize,
) -> hsa_status_t {
    let fill = fill_of(system, dst, size, pattern.bytes(pattern_size)?)?;
    // SAFETY: the program keeps the memory valid until the command has ended.
    enqueue(&mut |on| unsafe { on.transfer(&fill, Direction::DeviceToDevice) })
}

/// Makes `size` bytes at `address` readable at `host`, which for shared memory is the same place.
/// With `discard` the caller will overwrite them, so they are not copied.
#[export(waits, command)]
unsafe fn aqlite_stream_map(
    host: *mut c_void,
    address: *mut c_void,
    size: usize,
    discard: bool,
) -> hsa_status_t {
    let (host, address) = (checked(system, host, size)?, checked(system, address, size)?);
    // SAFETY: the program keeps the memory valid until the command has ended.
    enqueue(&mut |on| unsafe { on.map_raw(host, address, size as u64, discard) })
}

/// Ends a mapping. If it was `written`, later commands see what the host put there.
#[export(waits, command)]
unsafe fn aqlite_stream_unmap(
    host: *mut c_void,
    address: *mut c_void,
    size: usize,
    written: bool,
) -> hsa_status_t {
    let (host, address) = (checked(system, host, size)?, checked(system, address, size)?);
    // SAFETY: the program keeps the memory valid until the command has ended.
    enqueue(&mut |on| unsafe { on.unmap_raw(host, address, size as u64, written) })
}

/// Migrates or prefetches a range to the stream's agent, or to the host. On the CPU agent its pages
/// become resident.
#[export(waits, command)]
fn aqlite_stream_migrate(address: *const c_void, size: usize, to_host: bool) -> hsa_status_t {
    let address = checked(system, address, size)?;
    enqueue(&mut |on| on.migrate_raw(address, size as u64, to_host))
}

/// Anything but success fails the commands that wait for the function's event.
pub type aqlite_host_function_t = fn() -> CStatus;

/// Calls `function` on the stream's thread, after all earlier commands and before all later ones.
#[export(waits, command)]
fn aqlite_stream_host_function(function: Callback<aqlite_host_function_t>) -> hsa_status_t {
    let function = function.get()?;
    enqueue(&mut |on| on.host_function((), move |()| function().map_err(cause_of)))
}

/// Frees one of the runtime's allocations, once all earlier commands have completed.
#[export(waits, command)]
unsafe fn aqlite_stream_free(address: *mut c_void) -> hsa_status_t {
    #[export(locks, no_symbol)]
    unsafe fn free(address: *mut c_void) -> hsa_status_t {
        // SAFETY: the caller gave the allocation up.
        Ok(unsafe { system.free(address.addr()) }?)
    }
    let found = system.allocation(address.addr(), 1);
    let is_start =
        found.is_some_and(|found| found.block.address == address.addr() && !found.locked);
    require(
        is_start,
        HSA_STATUS_ERROR_INVALID_ALLOCATION.because(c"address: not the start of an allocation"),
    )?;
    let address = Data(address);
    // SAFETY: the caller gives the allocation up once the earlier commands have completed.
    let call = move |()| unsafe { free(address.get()) }.map_err(cause_of);
    enqueue(&mut |on| on.host_function((), call))
}

fn word(system: &System, address: *mut c_void, size: usize) -> Result<Word, Failure> {
    match (checked(system, address, size)?, size) {
        (address, 4) => Ok(Word::U32(address)),
        (address, 8) => Ok(Word::U64(address)),
        _ => Err(invalid(c"size: neither 4 nor 8")),
    }
}

/// Holds later commands until `(word & mask) condition value`, compared without sign. The word has
/// 4 or 8 bytes and is aligned; the stream's thread polls it.
#[export(waits, command)]
unsafe fn aqlite_stream_wait_value(
    address: *mut c_void,
    size: usize,
    mask: u64,
    condition: hsa_signal_condition_t,
    value: u64,
) -> hsa_status_t {
    let (word, condition) =
        (word(system, address, size)?, known(Condition::from_number(condition))?);
    // SAFETY: the program keeps the memory valid until the command has ended.
    enqueue(&mut |on| unsafe { on.wait_value(word, mask, condition, value) })
}

/// Stores an aligned word of 4 or 8 bytes, once the writes of all earlier commands are visible.
#[export(waits, command)]
unsafe fn aqlite_stream_write_value(address: *mut c_void, size: usize, value: u64) -> hsa_status_t {
    let word = word(system, address, size)?;
    // SAFETY: the program keeps the memory valid until the command has ended.
    enqueue(&mut |on| unsafe { on.write_value(word, value) })
}

/// Holds later commands until `(signal & mask) condition value`. A failed signal fails the command
/// or, once a barrier-value packet waits for it, faults the queue.
#[export(waits, command)]
fn aqlite_stream_wait_signal(
    signal: hsa_signal_t,
    mask: hsa_signal_value_t,
    condition: hsa_signal_condition_t,
    value: hsa_signal_value_t,
) -> hsa_status_t {
    let (signal, condition) = (signal.get(system)?, known(Condition::from_number(condition))?);
    enqueue(&mut |on| on.wait_signal(&signal, mask, condition, value))
}

/// Stores a signal's value, once all earlier commands have completed.
#[export(waits, command)]
fn aqlite_stream_write_signal(signal: hsa_signal_t, value: hsa_signal_value_t) -> hsa_status_t {
    let signal = signal.get(system)?;
    enqueue(&mut |on| on.write_signal(&signal, value))
}

/// Acquires an external object: maps `size` bytes of a file descriptor, shared, over the memory at
/// `address`. The address and the offset are multiples of the page size, and so is `size` outside
/// the runtime's allocations. Freeing an allocation releases what it has acquired. The command fails
/// over memory that a GPU, a link or another process maps too.
#[export(waits, command)]
unsafe fn aqlite_stream_acquire(
    descriptor: i32,
    offset: u64,
    address: *mut c_void,
    size: usize,
) -> hsa_status_t {
    let address = checked_pages(system, address, size)?;
    // SAFETY: the program keeps the memory valid until the command has ended.
    enqueue(&mut |on| unsafe { on.acquire(descriptor, offset, address, size as u64) })
}

/// Releases an external object, which keeps what was written. The memory reads as zeros again.
#[export(waits, command)]
unsafe fn aqlite_stream_release(address: *mut c_void, size: usize) -> hsa_status_t {
    let address = checked_pages(system, address, size)?;
    // SAFETY: the program keeps the memory valid until the command has ended.
    enqueue(&mut |on| unsafe { on.release(address, size as u64) })
}

/// Moves exactly `size` bytes between memory and a file at `offset`, or fails the command with
/// `HSA_STATUS_ERROR_INVALID_FILE`. The descriptor may be closed at once.
#[export(waits, command)]
unsafe fn aqlite_stream_transfer_file(
    descriptor: i32,
    offset: u64,
    address: *mut c_void,
    size: usize,
    to_file: bool,
) -> hsa_status_t {
    let address = checked(system, address, size)?;
    // SAFETY: the program keeps the memory valid until the command has ended.
    enqueue(&mut |on| unsafe {
        on.transfer_file(descriptor, offset, address, size as u64, to_file)
    })
}

/// Sets this stream's counters to zero, and starts them. For a GPU's hardware counters, see
/// `aqlite_stream_packet`.
#[export(waits, command)]
fn aqlite_stream_begin_counters() -> hsa_status_t {
    enqueue(&mut |on| on.begin_counters())
}

/// Stops the counters. `result` is written when the command runs.
#[export(waits, command)]
unsafe fn aqlite_stream_end_counters(result: Out<aqlite_counters_t>) -> hsa_status_t {
    let result = result.pointer()?;
    // SAFETY: the program keeps the result valid until the command has ended. No command writes the
    // reserved words.
    enqueue(&mut |on| unsafe {
        let event = on.end_counters_raw(result.cast::<Counters>());
        event.inspect(|_| (&raw mut (*result.as_ptr()).reserved).write([0; _]))
    })
}

/// Passes a 64-byte packet through in order, such as a GPU's performance-counter packet. Its
/// completion signal is 0.
#[export(waits, command)]
unsafe fn aqlite_stream_packet(packet: In<c_void>) -> hsa_status_t {
    let packet = known(Packet::read_from_bytes(packet.bytes(size_of::<Packet>())?).ok())?;
    // SAFETY: the program vouches for its packet.
    enqueue(&mut |on| unsafe { on.packet(packet) })
}
