//! The calls that the benchmark makes, in whichever runtime it has opened.
//!
//! They are declared safe: the rows pass only handles and buffers that the runtime accepts.

use libloading::os::unix::{Library, RTLD_NOW};
use std::ffi::c_void;
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

pub const EQUAL: u32 = 0;
pub const NOT_EQUAL: u32 = 1;
pub const AT_LEAST: u32 = 3;
pub const BLOCKED: u32 = 0;
pub const ACTIVE: u32 = 1;
pub const RING_SIZE: u32 = 4096;
/// Barrier-AND with the barrier bit and system-scope fences.
pub const BARRIER_HEADER: u32 = 0x1503;
pub const INVALID_HEADER: u32 = 1;

/// `hsa_queue_t`.
#[repr(C)]
pub struct Queue {
    type_and_features: u64,
    ring: usize,
    pub doorbell: u64,
    size: u32,
}

impl Queue {
    /// A ring of `size` slots that belongs to no runtime.
    pub fn bare(size: u32) -> Self {
        let slots = vec![[0u64; 8]; size as usize + 1].leak();
        let ring = slots.as_mut_ptr().expose_provenance().next_multiple_of(64);
        Self { type_and_features: 0, ring, doorbell: 0, size }
    }

    pub fn header(&self, id: u64) -> &AtomicU32 {
        // SAFETY: a slot of the ring.
        unsafe { AtomicU32::from_ptr(self.slot(id).cast()) }
    }

    fn slot(&self, id: u64) -> *mut [u64; 8] {
        ptr::with_exposed_provenance_mut(self.ring + (id as usize & (self.size as usize - 1)) * 64)
    }

    /// Publishes a barrier in a slot that the caller has reserved.
    #[inline]
    pub fn publish(&self, id: u64, dependency: u64, completion: u64) {
        let body = [dependency, 0, 0, 0, 0, 0, completion];
        // SAFETY: the slot is the caller's until its header is stored.
        unsafe { self.slot(id).cast::<u64>().add(1).cast::<[u64; 7]>().write(body) };
        self.header(id).store(BARRIER_HEADER, Ordering::Release);
    }
}

pub type Writer = extern "C" fn(*const c_void, u64);
pub type Interceptor = extern "C" fn(*const c_void, u64, u64, *mut u64, Writer);
pub type Register = extern "C" fn(&Queue, Interceptor, *mut u64) -> u32;
pub type Create =
    extern "C" fn(u64, u32, u32, usize, usize, u32, u32, &mut Option<&'static Queue>) -> u32;
type Visit = extern "C" fn(u64, &mut Vec<u64>) -> u32;

macro_rules! calls {
    ($($field:ident = $symbol:ident: $type:ty,)*) => {
        pub struct Hsa { $(pub $field: $type,)* }

        impl Hsa {
            /// Opens and initialises a runtime.
            pub fn start(path: &Path) -> &'static Self {
                let library = open(path);
                let hsa = Self { $($field: symbol(library, stringify!($symbol)),)* };
                assert_eq!((hsa.init)(), 0);
                Box::leak(Box::new(hsa))
            }
        }
    };
}

calls! {
    init = hsa_init: extern "C" fn() -> u32,
    iterate_agents = hsa_iterate_agents: extern "C" fn(Visit, &mut Vec<u64>) -> u32,
    agent_info = hsa_agent_get_info: extern "C" fn(u64, u32, &mut u32) -> u32,
    iterate_regions = hsa_agent_iterate_regions: extern "C" fn(u64, Visit, &mut Vec<u64>) -> u32,
    create = hsa_signal_create: extern "C" fn(i64, u32, usize, &mut u64) -> u32,
    destroy = hsa_signal_destroy: extern "C" fn(u64) -> u32,
    load = hsa_signal_load_scacquire: extern "C" fn(u64) -> i64,
    store = hsa_signal_store_screlease: extern "C" fn(u64, i64),
    add = hsa_signal_add_screlease: extern "C" fn(u64, i64),
    wait = hsa_signal_wait_scacquire: extern "C" fn(u64, u32, i64, u64, u32) -> i64,
    wait_any = hsa_amd_signal_wait_any:
        extern "C" fn(u32, *const u64, *const u32, *const i64, u64, u32, &mut i64) -> u32,
    add_handler = hsa_amd_signal_async_handler:
        extern "C" fn(u64, u32, i64, extern "C" fn(i64, usize) -> bool, usize) -> u32,
    create_queue = hsa_queue_create: Create,
    create_soft_queue = hsa_soft_queue_create:
        extern "C" fn(u64, u32, u32, u32, u64, &mut Option<&'static Queue>) -> u32,
    reserve = hsa_queue_add_write_index_relaxed: extern "C" fn(&Queue, u64) -> u64,
    read_index = hsa_queue_load_read_index_scacquire: extern "C" fn(&Queue) -> u64,
    set_read_index = hsa_queue_store_read_index_screlease: extern "C" fn(&Queue, u64),
}

pub fn open(path: &Path) -> &'static Library {
    // SAFETY: the libraries are the runtimes under test and the benchmark's own tool.
    Box::leak(Box::new(unsafe { Library::open(Some(path), RTLD_NOW) }.unwrap()))
}

pub fn symbol<T: Copy>(library: &'static Library, name: &str) -> T {
    // SAFETY: callers name the type that the headers declare, and the library is never closed.
    *unsafe { library.get::<T>(name.as_bytes()) }.unwrap()
}

extern "C" fn collect(handle: u64, list: &mut Vec<u64>) -> u32 {
    list.push(handle);
    0
}

impl Hsa {
    #[inline]
    pub fn signal(&self, value: i64) -> u64 {
        let mut signal = 0;
        assert_eq!((self.create)(value, 0, 0, &mut signal), 0);
        signal
    }

    #[inline]
    pub fn await_value(&self, signal: u64, condition: u32, operand: i64, state: u32) -> i64 {
        loop {
            let value = (self.wait)(signal, condition, operand, u64::MAX, state);
            if [value == operand, value != operand, value < operand, value >= operand]
                [condition as usize]
            {
                return value;
            }
        }
    }

    fn agents(&self) -> Vec<u64> {
        let mut agents = Vec::new();
        assert_eq!((self.iterate_agents)(collect, &mut agents), 0);
        agents
    }

    /// A queue of the first agent that takes kernel dispatches.
    pub fn agent_queue(&self, create: Create) -> &'static Queue {
        const FEATURE: u32 = 2;
        let dispatches = |&agent: &u64| {
            let mut features = 0;
            (self.agent_info)(agent, FEATURE, &mut features) == 0 && features & 1 != 0
        };
        let (agent, mut queue) = (self.agents().into_iter().find(dispatches).unwrap(), None);
        assert_eq!(create(agent, RING_SIZE, 0, 0, 0, u32::MAX, u32::MAX, &mut queue), 0);
        queue.unwrap()
    }

    /// A soft queue in the host's first region.
    pub fn soft_queue(&self) -> &'static Queue {
        let (mut regions, mut queue) = (Vec::new(), None);
        assert_eq!((self.iterate_regions)(self.agents()[0], collect, &mut regions), 0);
        assert_eq!(
            (self.create_soft_queue)(regions[0], RING_SIZE, 0, 2, self.signal(-1), &mut queue),
            0
        );
        queue.unwrap()
    }

    /// Submits `count` empty barriers behind one doorbell, without waiting for room.
    #[inline]
    pub fn submit_batch(&self, queue: &Queue, count: u64) {
        let first = (self.reserve)(queue, count);
        (first..first + count).for_each(|id| queue.publish(id, 0, 0));
        (self.store)(queue.doorbell, (first + count - 1) as i64);
    }

    /// Submits a barrier once there is room, and returns its id.
    #[inline]
    pub fn submit(&self, queue: &Queue, dependency: u64, completion: u64) -> u64 {
        let id = (self.reserve)(queue, 1);
        while id - (self.read_index)(queue) >= u64::from(RING_SIZE) {
            std::thread::yield_now();
        }
        queue.publish(id, dependency, completion);
        (self.store)(queue.doorbell, id as i64);
        id
    }
}
