//! The work whose time is compared: packets and workgroups that do nothing.

use aqlite_benches::nanoseconds_each;
use aqlite_os_linux::abi::KernelDispatch;
use aqlite_os_linux::{Grid, Order, Runtime, Workgroup};
use std::ffi::c_void;

const TRIPS: u64 = 100;

extern "C" fn nothing(_: &mut Workgroup<'_>, _: *mut c_void) {}

/// Times a batch of an empty kernel's round trips, and gives the nanoseconds for each.
pub fn round_trips(runtime: &Runtime, grid: Grid) -> impl FnMut() -> f64 {
    let (queue, done) = (runtime.queue().unwrap(), runtime.signal(0).unwrap());
    let kernel = runtime.register_kernel(nothing, std::ptr::null_mut()).unwrap();
    move || {
        let packet = KernelDispatch::new(kernel, grid).completion(done.handle());
        nanoseconds_each(TRIPS, || {
            for _ in 0..TRIPS {
                done.store(1, Order::Relaxed);
                // SAFETY: the kernel takes no arguments, and the signal outlives the wait.
                unsafe { queue.submit(&[packet.into()]) }.unwrap();
                done.wait_for_completion().unwrap();
            }
        })
    }
}
