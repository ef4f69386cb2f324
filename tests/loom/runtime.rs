//! What the models take from the runtime: the CPU agent's scheduler, over tables on the heap.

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
