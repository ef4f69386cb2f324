//! Every capacity and tunable of a runtime.

use crate::Hub;
use crate::runtime::memory::Memory;
use crate::runtime::os;
use core::time::Duration;

/// How a [`Runtime`](crate::runtime::Runtime) is sized and run. Capacity that is not used takes address
/// space but no memory. Start from [`Config::new`] and change fields.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Config {
    /// Live signals, not counting the runtime's own. Default: 1 Mi.
    /// With 32-bit pointers it is 64 Ki.
    pub signals: u32,
    /// Live queues of all kinds; an intercept queue and the queue it wraps are two. Default: 1,024.
    pub queues: u32,
    /// Registered handlers, queues' error callbacks among them. Default: 64 Ki.
    pub handlers: u32,
    /// Interceptors on one queue. Default: 16.
    pub interceptors: u32,
    /// The most packets that interceptors may make of one. Default: 64 Ki.
    pub overflow_packets: u32,
    /// The largest ring, in packets. Default: 1 Mi.
    pub max_queue_size: u32,
    /// The bytes of all rings together; a queue that would pass it is refused. Default: 1 GiB.
    pub ring_bytes: u64,
    /// Registered native kernels. Default: 64 Ki.
    pub kernels: u32,
    /// Scopes and tasks open at once. Default: 1,024.
    pub scopes: u32,
    /// Bytes of closures that a scope holds; when they run out it waits for its work and starts
    /// over. Default: 256 KiB.
    pub scope_bytes: u32,
    /// Streams open at once. Each also takes a queue. Default: 1,024.
    pub streams: u32,
    /// Commands and wait-list entries that one stream has pending; also how many later ones an
    /// event's status outlasts. A power of two, at least 4. Default: 1,024.
    pub stream_commands: u32,
    /// Observed commands that one stream has in flight. A power of two, at least 8. Default: 128.
    pub stream_signals: u32,
    /// Completion callbacks that one stream has pending. Default: 0, for as many as commands.
    pub stream_callbacks: u32,
    /// The bytes of a stream's kernarg ring, unless its options say otherwise. At least 2 KiB.
    /// Default: 1 MiB.
    pub stream_kernarg_bytes: u32,
    /// The bytes that one kernel of a stream may print, unless its options say otherwise.
    /// Default: 256 KiB.
    pub stream_print_bytes: u32,
    /// Asynchronous copies that wait, or that the host drives. Default: 64 Ki.
    pub copies: u32,
    /// The bytes of group memory for one workgroup on the CPU agent. Default: 64 KiB.
    pub group_bytes: u32,
    /// Allocations, locked addresses, mappings and deallocation callbacks together. Default: 1 Mi.
    /// With 32-bit pointers it is 64 Ki.
    pub allocations: u32,
    /// Agents, past which no simulated one is added. The host is one, and so is the CPU agent. At
    /// most 120. Default: 64.
    pub agents: u32,
    /// Signal groups that exist at once. Default: 64 Ki.
    pub signal_groups: u32,
    /// Allocations and pinned ranges on all GPUs together. Default: 1 Mi.
    /// With 32-bit pointers it is 64 Ki.
    pub gpu_buffers: u32,
    /// The most scratch memory, for kernels' private segments, that one GPU queue may have.
    /// Default: no limit but the chip's, of 4 GiB for each die.
    pub gpu_scratch_bytes: u64,
    /// The CPU agent's threads, at most 1,024. Default: 0, for one on each core that the thread
    /// creating the runtime may use, within its cgroup's CPU quota. In poll mode it is the number
    /// of cores that may poll at once, and 0 means 1.
    pub workers: u32,
    /// Threads that stand in for workers whose kernels wait, and are started only then. Past this
    /// many, and in poll mode, a waiting kernel runs other work itself. Default: 256.
    pub spare_workers: u32,
    /// The stack bytes that kernels and callbacks have on each of the runtime's threads. The runtime
    /// adds room for its own frames. Default: 8 MiB.
    pub stack_bytes: usize,
    /// How long a waiter or an idle worker may stay awake before it sleeps. Default: 20 µs.
    pub spin: Duration,
    /// Starts no thread: work runs in [`Runtime::poll`](crate::runtime::Runtime::poll) and inside waits.
    /// Default: off. A machine without threads is always in poll mode.
    pub poll_mode: bool,
    /// Makes the CPU agent run dispatches and workgroups in an order drawn from this seed,
    /// wherever AQL allows it, to expose missing barriers. In poll mode the order repeats exactly.
    /// Default: none.
    pub reorder_seed: Option<u64>,
    /// Uses `membarrier`, where the kernel has it, so that writing a signal needs no fence. In
    /// exchange a thread that goes to sleep interrupts the process's running threads. Default: on.
    pub asymmetric_fences: bool,
    /// The real-time signal that interrupts the CPU agent's threads for PC samples. If the program
    /// handles or blocks it when sampling starts, another is taken. Default: 59, which is `SIGRTMAX - 5`.
    pub sampling_signal: i32,
    /// Where tables and rings come from. Default: the OS's memory, on Linux anonymous mappings.
    pub memory: &'static dyn Memory,
}

/// Unused capacity takes address space, of which 32 bits have little.
const LARGE_TABLE: u32 = if usize::BITS > 32 { 1 << 20 } else { 1 << 16 };

impl Config {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            signals: LARGE_TABLE,
            queues: 1 << 10,
            handlers: 1 << 16,
            interceptors: 16,
            overflow_packets: 1 << 16,
            max_queue_size: 1 << 20,
            ring_bytes: 1 << 30,
            kernels: 1 << 16,
            scopes: 1 << 10,
            scope_bytes: 256 << 10,
            streams: 1 << 10,
            stream_commands: 1 << 10,
            stream_signals: 128,
            stream_callbacks: 0,
            stream_kernarg_bytes: 1 << 20,
            stream_print_bytes: 256 << 10,
            copies: 1 << 16,
            group_bytes: 64 << 10,
            allocations: LARGE_TABLE,
            agents: 64,
            signal_groups: 1 << 16,
            gpu_buffers: LARGE_TABLE,
            gpu_scratch_bytes: u64::MAX,
            workers: 0,
            spare_workers: 256,
            stack_bytes: 8 << 20,
            spin: Hub::DEFAULT_SPIN,
            poll_mode: false,
            reorder_seed: None,
            asymmetric_fences: true,
            sampling_signal: 59,
            memory: &os::DefaultMemory,
        }
    }

    /// Capacities that suit a microcontroller: a few queues and streams, and small rings.
    pub const fn small() -> Self {
        Self {
            signals: 16,
            queues: 6,
            handlers: 8,
            interceptors: 2,
            overflow_packets: 16,
            max_queue_size: 64,
            kernels: 8,
            scopes: 2,
            scope_bytes: 2048,
            streams: 2,
            stream_commands: 16,
            stream_signals: 8,
            stream_kernarg_bytes: 2048,
            stream_print_bytes: 256,
            copies: 4,
            allocations: 32,
            signal_groups: 4,
            agents: 4,
            group_bytes: 1024,
            gpu_buffers: 16,
            spare_workers: 2,
            stack_bytes: 8 << 10,
            ..Self::new()
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}
