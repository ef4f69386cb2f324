//! Limits, storage and poll mode.

use crate::prelude::*;
use aqlite_core::runtime::Config;
use core::time::Duration;

c_growing! {
    /// How the runtime is sized and run. A field that is 0 takes its default. The defaults below are
    /// those of 64-bit Linux; a library for no OS has much smaller ones.
    struct aqlite_config_t {
        /// Starts no thread: work runs in `aqlite_poll` and inside waits.
        poll_mode: bool,
        /// Keeps from using `membarrier`, with which a thread that goes to sleep interrupts the
        /// process's running threads. In exchange, writing a signal takes a fence.
        symmetric_fences: bool,
        /// Must be 0.
        reserved: u16,
        /// The real-time signal for PC samples. Another is taken if the program uses it. Default: 59.
        sampling_signal: i32,
        /// The CPU agent's threads. Default: one for each core.
        workers: u32,
        /// Live signals. Default: 1 Mi.
        max_signals: u32,
        /// An intercept queue counts twice. Default: 1,024.
        max_queues: u32,
        /// The largest ring, in packets. Default: 1 Mi.
        max_queue_size: u32,
        /// Handlers, error callbacks and awaited dependencies of copies. Default: 64 Ki.
        max_handlers: u32,
        /// Interceptors on one queue. Default: 16.
        max_interceptors: u32,
        /// The most packets that interceptors may make of one. Default: 64 Ki.
        max_overflow_packets: u32,
        /// Registered native kernels. Default: 64 Ki.
        max_kernels: u32,
        /// Allocations, locks, deallocation callbacks and soft queues. Default: 1 Mi.
        max_allocations: u32,
        /// Asynchronous copies in flight on the host. Default: 64 Ki.
        max_copies: u32,
        /// Live signal groups. Default: 64 Ki.
        max_signal_groups: u32,
        /// Open streams. Default: 1,024, or none with `storage`.
        max_streams: u32,
        /// Commands that one stream has pending, a power of two. Default: 1,024.
        max_stream_commands: u32,
        /// Commands with events that one stream has in flight, a power of two. Default: 128.
        max_stream_signals: u32,
        /// Completion callbacks that one stream has pending. Default: as many as commands.
        max_stream_callbacks: u32,
        /// Buffers and pinned ranges on all GPUs together. Default: 1 Mi.
        max_gpu_buffers: u32,
        /// Group memory for one workgroup of the CPU agent. Default: 64 KiB.
        group_bytes: u32,
        /// The most scratch memory that one GPU queue may have. Default: the chip's 4 GiB for each die.
        gpu_scratch_bytes: u64,
        /// How long a waiter or an idle worker may stay awake before it sleeps. Default: 20,000. The
        /// least is 1.
        spin_nanoseconds: u64,
        /// Makes the CPU agent run dispatches and workgroups in an order drawn from this seed, wherever
        /// AQL allows it, to expose missing barriers. Default: no reordering.
        reorder_seed: u64,
        /// The stack of each of the runtime's threads. Default: 8 MiB.
        stack_bytes: usize,
        /// Where all tables, rings and allocations go, until the last `hsa_shut_down` and every wait
        /// have returned. Default: anonymous mappings.
        storage: *mut c_void,
        /// The bytes at `storage`.
        storage_size: usize,
        /// The bytes of all rings together. Default: 1 GiB.
        max_ring_bytes: usize,
        /// Threads that stand in for workers whose kernels wait. Default: 256, or 2 with `storage`.
        max_spare_workers: usize,
    }
}

/// The runtime's configuration, but for its memory.
pub fn convert(given: &aqlite_config_t, has_storage: bool) -> Result<Config, Failure> {
    ensure(given.reserved == 0, c"reserved: the field is not 0")?;
    let mut config = crate::host::config();
    if has_storage {
        // Each spare worker has group memory of its own.
        (config.streams, config.spare_workers) = (0, 2);
    }
    (config.poll_mode, config.asymmetric_fences) = (given.poll_mode, !given.symmetric_fences);
    config.reorder_seed = Some(given.reorder_seed).filter(|&seed| seed != 0);
    set_unless_zero(&mut config.sampling_signal, given.sampling_signal);
    set_unless_zero(&mut config.gpu_scratch_bytes, given.gpu_scratch_bytes);
    set_unless_zero(&mut config.ring_bytes, given.max_ring_bytes as u64);
    set_unless_zero(&mut config.spin, Duration::from_nanos(given.spin_nanoseconds));
    set_unless_zero(&mut config.stack_bytes, given.stack_bytes);
    let limits = [
        (&mut config.workers, given.workers),
        (&mut config.spare_workers, given.max_spare_workers.try_into().unwrap_or(u32::MAX)),
        (&mut config.signals, given.max_signals),
        (&mut config.queues, given.max_queues),
        (&mut config.max_queue_size, given.max_queue_size),
        (&mut config.handlers, given.max_handlers),
        (&mut config.interceptors, given.max_interceptors),
        (&mut config.overflow_packets, given.max_overflow_packets),
        (&mut config.kernels, given.max_kernels),
        (&mut config.streams, given.max_streams),
        (&mut config.stream_commands, given.max_stream_commands),
        (&mut config.stream_signals, given.max_stream_signals),
        (&mut config.stream_callbacks, given.max_stream_callbacks),
        (&mut config.gpu_buffers, given.max_gpu_buffers),
        (&mut config.group_bytes, given.group_bytes),
        (&mut config.allocations, given.max_allocations),
        (&mut config.copies, given.max_copies),
        (&mut config.signal_groups, given.max_signal_groups),
    ];
    limits.into_iter().for_each(|(limit, given)| set_unless_zero(limit, given));
    Ok(config)
}

/// Gives a `storage_size` that is enough, at any alignment, to start in this configuration, whose own
/// storage is not looked at. Rings, streams and allocations need more. It needs no `hsa_init`.
#[export(locks, unguarded)]
fn aqlite_storage_bytes(config: In<aqlite_config_t>, bytes: Out<usize>) -> hsa_status_t {
    let mut config = convert(&config.read()?, true)?;
    config.scopes = 0;
    bytes.set(config.storage_bytes()?)
}

/// In poll mode, does a bounded amount of pending work without sleeping. `did_work`, which may be
/// null, learns whether there was any.
#[export(locks)]
fn aqlite_poll(did_work: Out<bool>) -> hsa_status_t {
    did_work.set_if_wanted(system.runtime().poll());
    Ok(())
}
