//! The measured process: an HSA client that opens either runtime and prints `row value` lines.

use aqlite_benches::{median, nanoseconds_each};
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{mem, ptr};

const QUEUE_PACKETS: u32 = 1024;
const QUEUES: u64 = 16;
const BARRIER: u32 = 0x1503;
const DISPATCH: u32 = 0x1_1502;

/// The start of `hsa_queue_t`.
#[repr(C)]
struct Queue {
    kind_and_features: u64,
    ring: *mut [u32; 16],
    doorbell: u64,
}

/// `hsa_pitched_ptr_t`: an address, and the pitches of rows and slices.
type Pitched = [usize; 3];
type Dim3 = [u32; 3];

/// Declares a table of C functions and a way to fill it from an open library.
macro_rules! functions {
    ($table:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        struct $table {
            $($name: extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            fn find(library: *mut c_void) -> Self {
                Self {$($name: {
                    let name = CString::new(stringify!($name)).unwrap();
                    // SAFETY: the library is open, and the type is the one in its header.
                    unsafe {
                        let address = libc::dlsym(library, name.as_ptr());
                        assert!(!address.is_null(), "{name:?} is missing");
                        mem::transmute::<*mut c_void, extern "C" fn($($argument),*) $(-> $result)?>(address)
                    }
                },)*}
            }
        }
    };
}

functions!(Hsa {
    hsa_init() -> u32;
    hsa_iterate_agents(extern "C" fn(u64, &mut Vec<u64>) -> u32, &mut Vec<u64>) -> u32;
    hsa_agent_get_info(u64, u32, &mut u32) -> u32;
    hsa_queue_create(u64, u32, u32, usize, usize, u32, u32, &mut *const Queue) -> u32;
    hsa_queue_destroy(*const Queue) -> u32;
    hsa_queue_add_write_index_relaxed(*const Queue, u64) -> u64;
    hsa_queue_load_read_index_scacquire(*const Queue) -> u64;
    hsa_signal_create(i64, u32, usize, &mut u64) -> u32;
    hsa_signal_load_scacquire(u64) -> i64;
    hsa_signal_store_relaxed(u64, i64);
    hsa_signal_store_screlease(u64, i64);
    hsa_signal_wait_scacquire(u64, u32, i64, u64, u32) -> i64;
    hsa_amd_agent_iterate_memory_pools(u64, extern "C" fn(u64, &mut Vec<u64>) -> u32, &mut Vec<u64>) -> u32;
    hsa_amd_memory_pool_allocate(u64, usize, u32, &mut usize) -> u32;
    hsa_amd_memory_pool_free(usize) -> u32;
    hsa_amd_agents_allow_access(u32, &u64, usize, usize) -> u32;
    hsa_amd_memory_lock(*mut u8, usize, usize, i32, &mut usize) -> u32;
    hsa_amd_memory_unlock(*mut u8) -> u32;
    hsa_amd_memory_async_copy_rect(&Pitched, &Dim3, &Pitched, &Dim3, &Dim3, u64, u32, u32, usize, u64) -> u32;
    hsa_code_object_reader_create_from_memory(*const u8, usize, &mut u64) -> u32;
    hsa_executable_create_alt(u32, u32, usize, &mut u64) -> u32;
    hsa_executable_load_agent_code_object(u64, u64, u64, usize, usize) -> u32;
    hsa_executable_freeze(u64, usize) -> u32;
    hsa_executable_get_symbol_by_name(u64, *const c_char, &u64, &mut u64) -> u32;
});

functions!(Model {
    driver_model_count(*const c_char) -> u64;
    driver_model_pause(bool);
});

impl Model {
    fn count(&self, name: &CStr) -> f64 {
        (self.driver_model_count)(name.as_ptr()) as f64
    }

    /// Prints what `work` took for each of its `operations`. The ioctls are those of all threads.
    fn cost(&self, row: &str, operations: u64, work: impl FnOnce()) {
        let counts =
            || [self.count(c"ioctls"), self.count(c"packets") + self.count(c"sdma_packets")];
        let before = counts();
        println!("{row}_us {}", nanoseconds_each(operations, work) / 1000.0);
        for ((name, before), after) in ["ioctls", "packets"].into_iter().zip(before).zip(counts()) {
            println!("{row}_{name} {}", (after - before) / operations as f64);
        }
    }

    /// The same for an operation that is repeated, after one that warms it up.
    fn repeated(&self, row: &str, operations: u64, mut operation: impl FnMut()) {
        operation();
        self.cost(row, operations, || (0..operations).for_each(|_| operation()));
    }
}

extern "C" fn collect(handle: u64, handles: &mut Vec<u64>) -> u32 {
    handles.push(handle);
    0
}

impl Hsa {
    /// Opens and starts the runtime, and finds the host and its GPU.
    fn start(library: &str) -> (Self, [u64; 2]) {
        const DEVICE: u32 = 17;
        let path = CString::new(library).unwrap();
        // SAFETY: the path is a C string.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) };
        assert!(!handle.is_null(), "cannot open {library}");
        let hsa = Self::find(handle);
        let mut agents = Vec::new();
        assert_eq!((hsa.hsa_init)(), 0);
        assert_eq!((hsa.hsa_iterate_agents)(collect, &mut agents), 0);
        let gpu = agents.iter().copied().find(|&agent| {
            let mut device = 0;
            (hsa.hsa_agent_get_info)(agent, DEVICE, &mut device) == 0 && device == 1
        });
        (hsa, [agents[0], gpu.expect("the runtime shows no GPU")])
    }

    fn queue(&self, gpu: u64) -> *const Queue {
        let (mut queue, unknown) = (ptr::null(), u32::MAX);
        let create = self.hsa_queue_create;
        let status = create(gpu, QUEUE_PACKETS, 0, 0, 0, unknown, unknown, &mut queue);
        assert_eq!(status, 0);
        queue
    }

    fn signal(&self) -> u64 {
        let mut signal = 0;
        assert_eq!((self.hsa_signal_create)(1, 0, 0, &mut signal), 0);
        signal
    }

    /// All that a client does for one packet: arm its signal, reserve, write, publish and ring.
    fn submit(&self, queue: *const Queue, header: u32, completion: u64) {
        (self.hsa_signal_store_relaxed)(completion, 1);
        let id = (self.hsa_queue_add_write_index_relaxed)(queue, 1);
        assert!(id - (self.hsa_queue_load_read_index_scacquire)(queue) < QUEUE_PACKETS.into());
        let mut body = [0; 15];
        body[13..].copy_from_slice(&[completion as u32, (completion >> 32) as u32]);
        // SAFETY: the queue is live, and the slot is ours until its header is stored.
        let doorbell = unsafe {
            let slot = (*queue).ring.add(id as usize % QUEUE_PACKETS as usize).cast::<u32>();
            slot.add(1).cast::<[u32; 15]>().write(body);
            AtomicU32::from_ptr(slot).store(header, Ordering::Release);
            (*queue).doorbell
        };
        (self.hsa_signal_store_screlease)(doorbell, id as i64);
    }

    /// Loads `code`, and finds one of its kernels.
    fn load(&self, gpu: u64, code: &[u8]) {
        let (mut reader, mut executable, mut symbol) = (0, 0, 0);
        let name = c"kernel_1999.kd".as_ptr();
        let statuses = [
            (self.hsa_code_object_reader_create_from_memory)(
                code.as_ptr(),
                code.len(),
                &mut reader,
            ),
            (self.hsa_executable_create_alt)(1, 0, 0, &mut executable),
            (self.hsa_executable_load_agent_code_object)(executable, gpu, reader, 0, 0),
            (self.hsa_executable_freeze)(executable, 0),
            (self.hsa_executable_get_symbol_by_name)(executable, name, &gpu, &mut symbol),
        ];
        assert_eq!(statuses, [0; 5]);
    }

    fn wait(&self, signal: u64) {
        while (self.hsa_signal_wait_scacquire)(signal, 0, 0, u64::MAX, 0) != 0 {}
    }

    fn round_trip(&self, queue: *const Queue, signal: u64) {
        self.submit(queue, BARRIER, signal);
        self.wait(signal);
    }

    fn first_pool(&self, agent: u64) -> u64 {
        let mut pools = Vec::new();
        assert_eq!((self.hsa_amd_agent_iterate_memory_pools)(agent, collect, &mut pools), 0);
        pools[0]
    }

    fn allocate(&self, pool: u64, bytes: usize) -> usize {
        let mut address = 0;
        assert_eq!((self.hsa_amd_memory_pool_allocate)(pool, bytes, 0, &mut address), 0);
        address
    }
}

/// Allocations of VRAM, a lock of 1 MiB, and an upload of 300 rows of 1,000 bytes.
fn measure_memory(hsa: &Hsa, model: &Model, host: u64, gpu: u64) {
    const HOST_TO_DEVICE: u32 = 1;
    let vram = hsa.first_pool(gpu);
    for (row, operations, bytes) in [("allocate_256B", 1000, 256), ("allocate_64MiB", 50, 64 << 20)]
    {
        model.repeated(row, operations, || {
            assert_eq!((hsa.hsa_amd_memory_pool_free)(hsa.allocate(vram, bytes)), 0);
        });
    }
    let mut own = vec![1_u8; 1 << 20];
    model.repeated("lock", 100, || {
        assert_eq!((hsa.hsa_amd_memory_lock)(own.as_mut_ptr(), own.len(), 0, 0, &mut 0), 0);
        assert_eq!((hsa.hsa_amd_memory_unlock)(own.as_mut_ptr()), 0);
    });
    let [to, from] = [(vram, 1024), (hsa.first_pool(host), 1000)]
        .map(|(pool, pitch)| [hsa.allocate(pool, pitch * 300), pitch, pitch * 300]);
    assert_eq!((hsa.hsa_amd_agents_allow_access)(1, &gpu, 0, from[0]), 0);
    let (copy, done) = (hsa.hsa_amd_memory_async_copy_rect, hsa.signal());
    let start_copy = || {
        (hsa.hsa_signal_store_relaxed)(done, 1);
        let (origin, range) = (&[0; 3], &[1000, 300, 1]);
        assert_eq!(copy(&to, origin, &from, origin, range, gpu, HOST_TO_DEVICE, 0, 0, done), 0);
    };
    model.repeated("copy_2d", 50, || {
        start_copy();
        while (hsa.hsa_signal_load_scacquire)(done) != 0 {
            std::thread::yield_now();
        }
    });
    model.repeated("copy_2d_asleep", 50, || {
        start_copy();
        hsa.wait(done);
    });
    model.cost("100000_buffers", 1, || (0..100_000).for_each(|_| _ = hsa.allocate(vram, 256)));
}

/// Prints the figures of the runtime in `library`. `code` is `kernels.cl`, compiled.
pub fn measure(library: &str, code: &[u8]) {
    let model = Model::find(libc::RTLD_DEFAULT);
    let mut started = None;
    model.cost("start", 1, || started = Some(Hsa::start(library)));
    let (hsa, [host, gpu]) = started.unwrap();
    model.cost("first_packet", 1, || {
        hsa.round_trip(hsa.queue(gpu), hsa.signal());
    });
    model.cost("queue", QUEUES, || {
        for _ in 0..QUEUES {
            assert_eq!((hsa.hsa_queue_destroy)(hsa.queue(gpu)), 0);
        }
    });
    model.cost("first_load", 1, || hsa.load(gpu, code));
    model.cost("load", 4, || (0..4).for_each(|_| hsa.load(gpu, code)));
    measure_memory(&hsa, &model, host, gpu);

    // The GPU is held, so that only the producer is timed and it never sees these dispatches.
    (model.driver_model_pause)(true);
    let signals: Vec<u64> = (0..64).map(|_| hsa.signal()).collect();
    let mut calls = 0.0;
    let laps = (0..QUEUES).map(|_| {
        let queue = hsa.queue(gpu);
        let before = model.count(c"thread_calls");
        let nanoseconds = nanoseconds_each(QUEUE_PACKETS.into(), || {
            for &signal in signals.iter().cycle().take(QUEUE_PACKETS as usize) {
                hsa.submit(queue, DISPATCH, signal);
            }
        });
        calls += model.count(c"thread_calls") - before;
        assert_eq!((hsa.hsa_queue_destroy)(queue), 0);
        nanoseconds
    });
    println!("dispatch_ns {}", median(laps));
    let dispatches = QUEUES as f64 * f64::from(QUEUE_PACKETS);
    println!("dispatch_ioctls {}", calls / dispatches);
    assert_eq!(model.count(c"violations") + model.count(c"refused"), 0.0);
}
