//! Eight bytes of a packet that an observer may read while they are written.
//!
//! Relaxed throughout: other words order them, and each access compiles to a plain one.

use core::sync::atomic::Ordering::Relaxed;

core::cfg_select! {
    target_pointer_width = "64" => {
        use core::sync::atomic::AtomicU64;

        #[repr(transparent)]
        pub(crate) struct Field(AtomicU64);

        impl Field {
            pub const fn zeroed() -> Self {
                Self(AtomicU64::new(0))
            }

            #[inline(always)]
            pub fn store(&self, value: u64) {
                self.0.store(value, Relaxed);
            }

            #[cfg(any(feature = "host", feature = "amdgpu", feature = "dump"))]
            #[inline(always)]
            pub fn load(&self) -> u64 {
                self.0.load(Relaxed)
            }
        }
    }
    _ => {
        use core::sync::atomic::AtomicU32;

        /// In halves, which need no lock and can be read torn. On i386 a packet is aligned only to 4.
        #[repr(C)]
        pub(crate) struct Field(AtomicU32, AtomicU32);

        impl Field {
            pub const fn zeroed() -> Self {
                Self(AtomicU32::new(0), AtomicU32::new(0))
            }

            #[inline(always)]
            pub fn store(&self, value: u64) {
                let [first, second]: [u32; 2] = zerocopy::transmute!(value);
                self.0.store(first, Relaxed);
                self.1.store(second, Relaxed);
            }

            #[cfg(any(feature = "host", feature = "amdgpu", feature = "dump"))]
            pub fn load(&self) -> u64 {
                zerocopy::transmute!([self.0.load(Relaxed), self.1.load(Relaxed)])
            }
        }
    }
}
