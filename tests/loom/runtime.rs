//! What the models take from the runtime: the CPU agent's scheduler, over tables on the heap, and
//! the event loop.

#[path = "../../core/src/runtime/cpu/scheduler/mod.rs"]
pub mod scheduler;

/// Stands in for the runtime's storage. Tables last for one run of a model.
pub mod storage {
    extern crate std;

    use crate::Result;
    use crate::atomic::{AtomicU32, model};
    use std::vec::Vec;

    pub type Array<T> = &'static [T];

    pub unsafe trait Zeroable {}
    unsafe impl Zeroable for AtomicU32 {}

    #[derive(Clone, Copy)]
    pub struct Size;

    impl Size {
        pub fn array<T>(_len: usize) -> Self {
            Self
        }
    }

    impl core::ops::Add for Size {
        type Output = Self;

        fn add(self, _: Self) -> Self {
            Self
        }
    }

    pub struct Storage;

    impl Storage {
        pub fn zeroed<T: Zeroable + 'static>(&mut self, len: usize) -> Result<Array<T>> {
            self.filled(len, |_| unsafe { core::mem::zeroed() })
        }

        pub fn filled<T: 'static>(
            &mut self,
            len: usize,
            make: impl FnMut(usize) -> T,
        ) -> Result<Array<T>> {
            Ok(model::share((0..len).map(make).collect::<Vec<T>>()))
        }
    }
}

#[path = "../../core/src/runtime/event_loop.rs"]
pub mod event_loop;

/// The event loop's clock, which stands still.
mod os {
    pub fn now() -> u64 {
        1
    }
}

/// What processes do with a signal that they share.
pub mod peers {
    use crate::atomic::{AtomicU32, Ordering::Relaxed, model};
    use crate::{Hub, Order, Signal};

    #[repr(C)]
    struct Page([AtomicU32; 16], Signal);

    pub fn shared_signal(hub: &'static Hub, value: i64) -> &'static Signal {
        let page = model::share(Page([const { AtomicU32::new(0) }; 16], Signal::new(hub, value)));
        core::ptr::from_ref(page).expose_provenance();
        unsafe { page.1.mark_shared() };
        &page.1
    }

    /// A store in a process that has no watcher.
    pub fn store(signal: &Signal, value: i64) {
        signal.store_silently(value, Order::Release);
        signal.notify_peers();
    }

    pub fn relay_one_write(signal: &Signal, seen: &AtomicU32) {
        while !signal.relay(seen) {
            model::wait(signal.shared_epoch(), seen.load(Relaxed));
        }
    }
}
