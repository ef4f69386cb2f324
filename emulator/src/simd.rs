//! The host's vector instructions. Common handlers are compiled once for any host and, on x86-64,
//! once more for AVX2.
#![allow(unsafe_code)]

use crate::op::{Context, Flow, Handler, Op};
use crate::wave::{LANES, Vector, Wave, lanes};

/// Which of the host's instructions the interpreter uses. The results are the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    /// Set only where the host has them.
    avx2: bool,
}

impl Level {
    /// Only those that every host of this architecture has.
    pub const PORTABLE: Self = Self { avx2: false };

    /// The best that this host has.
    pub fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        return Self { avx2: x86::has_avx2() };
        #[cfg(not(target_arch = "x86_64"))]
        Self::PORTABLE
    }
}

/// One handler for each [`Level`].
#[derive(Clone, Copy)]
pub(crate) struct Handlers(pub [Handler; 2]);

impl Handlers {
    pub const fn plain(handler: Handler) -> Self {
        Self([handler; 2])
    }

    pub fn at(self, level: Level) -> Handler {
        self.0[usize::from(level.avx2)]
    }
}

/// Makes [`Handlers`] of a body that is generic over [`Simd`].
macro_rules! for_each_level {
    (|$simd:ident, $wave:ident, $op:ident, $context:tt| $body:expr) => {{
        use $crate::op::{Context, Flow, Op};
        #[inline(never)]
        fn portable($wave: &mut $crate::wave::Wave, $op: &Op, $context: &mut Context) -> Flow {
            let $simd = $crate::simd::Portable;
            $body
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma")]
        #[inline(never)]
        fn avx2($wave: &mut $crate::wave::Wave, $op: &Op, $context: &mut Context) -> Flow {
            let $simd = $crate::simd::Avx2::new();
            $body
        }
        #[cfg(not(target_arch = "x86_64"))]
        use portable as avx2;
        $crate::simd::Handlers([portable, avx2])
    }};
}
pub(crate) use for_each_level;

/// The lanes that the host moves at once.
pub(crate) const RUN: usize = 8;

/// The operations that the compiler does not vectorise well by itself.
pub(crate) trait Simd: Copy {
    /// Runs another op's handler in place of the one that calls this.
    #[inline(always)]
    fn defer(self, to: Handlers, wave: &mut Wave, op: &Op, context: &mut Context) -> Flow {
        // SAFETY: `self` proves that the host has this level.
        unsafe { to.at(self.level())(wave, op, context) }
    }

    fn level(self) -> Level;
    fn fma32(self, a: f32, b: f32, c: f32) -> f32;
    fn fma64(self, a: f64, b: f64, c: f64) -> f64;
    /// The top bit of each lane.
    fn signs(self, vector: &Vector) -> u32;
    fn blend(self, to: &mut Vector, from: &Vector, mask: u32);
    /// Whether the values rise by `step` from lane to lane, within each [`RUN`].
    fn rises_by(self, vector: &Vector, step: u32) -> bool;

    /// Copies the lanes of `mask`.
    #[inline(always)]
    fn merge(self, to: &mut Vector, from: &Vector, mask: u32) {
        if mask == u32::MAX { *to = *from } else { self.blend(to, from, mask) }
    }

    /// The lanes that pass `test`.
    #[inline(always)]
    fn lanes_where(self, test: impl Fn(usize) -> bool) -> u32 {
        let mut passed = Vector::splat(0);
        for lane in 0..LANES {
            passed.0[lane] = u32::from(test(lane)).wrapping_neg();
        }
        self.signs(&passed)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Simd for Portable {
    fn level(self) -> Level {
        Level::PORTABLE
    }

    #[inline(always)]
    fn fma32(self, a: f32, b: f32, c: f32) -> f32 {
        libm::fmaf(a, b, c)
    }

    #[inline(always)]
    fn fma64(self, a: f64, b: f64, c: f64) -> f64 {
        libm::fma(a, b, c)
    }

    #[inline(never)]
    fn signs(self, vector: &Vector) -> u32 {
        (0..LANES).fold(0, |signs, lane| signs | (vector.0[lane] as i32 >> 31) as u32 & 1 << lane)
    }

    #[inline(never)]
    fn blend(self, to: &mut Vector, from: &Vector, mask: u32) {
        lanes(mask).for_each(|lane| to.0[lane] = from.0[lane]);
    }

    #[inline(never)]
    fn rises_by(self, vector: &Vector, step: u32) -> bool {
        let rises = |pair: &[u32]| pair[0].wrapping_add(step) == pair[1];
        vector.0.as_chunks::<RUN>().0.iter().all(|run| run.windows(2).all(rises))
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) use x86::Avx2;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Level, Simd, Vector};
    use core::arch::{asm, x86_64::*};
    use zerocopy::{transmute_mut, transmute_ref};

    pub fn has_avx2() -> bool {
        const FMA_OSXSAVE_AVX: u32 = 1 << 12 | 1 << 27 | 1 << 28;
        __cpuid(0).eax >= 7
            && __cpuid(1).ecx & FMA_OSXSAVE_AVX == FMA_OSXSAVE_AVX
            && __cpuid_count(7, 0).ebx & 1 << 5 != 0
            // SAFETY: OSXSAVE says that the instruction exists. It tells whether the OS saves the
            // 256-bit registers.
            && unsafe { _xgetbv(0) } & 6 == 6
    }

    /// Proof that the host has AVX2 and FMA.
    #[derive(Clone, Copy)]
    pub struct Avx2(());

    impl Avx2 {
        #[inline]
        #[target_feature(enable = "avx2,fma")]
        pub fn new() -> Self {
            Self(())
        }
    }

    impl Simd for Avx2 {
        fn level(self) -> Level {
            Level { avx2: true }
        }

        #[inline(always)]
        fn fma32(self, a: f32, b: f32, c: f32) -> f32 {
            // SAFETY: `self` proves that the host has FMA.
            unsafe { _mm_cvtss_f32(_mm_fmadd_ss(_mm_set_ss(a), _mm_set_ss(b), _mm_set_ss(c))) }
        }

        #[inline(always)]
        fn fma64(self, a: f64, b: f64, c: f64) -> f64 {
            // SAFETY: `self` proves that the host has FMA.
            unsafe { _mm_cvtsd_f64(_mm_fmadd_sd(_mm_set_sd(a), _mm_set_sd(b), _mm_set_sd(c))) }
        }

        #[inline(always)]
        fn signs(self, vector: &Vector) -> u32 {
            let parts: &[__m256; 4] = transmute_ref!(vector);
            let mut signs = 0;
            for (index, &part) in parts.iter().enumerate() {
                // SAFETY: `self` proves that the host has AVX. The empty assembly only keeps the
                // compiler from merging the four into a slower sequence.
                unsafe {
                    let mut bits = _mm256_movemask_ps(part) as u32;
                    asm!("/* {:e} */", inout(reg) bits, options(pure, nomem, nostack, preserves_flags));
                    signs |= bits << (8 * index);
                }
            }
            signs
        }

        #[inline(always)]
        fn rises_by(self, vector: &Vector, step: u32) -> bool {
            let runs: &[__m256i; 4] = transmute_ref!(vector);
            // SAFETY: `self` proves that the host has AVX2.
            unsafe {
                let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
                let steps = _mm256_mullo_epi32(lanes, _mm256_set1_epi32(step as i32));
                let mut wrong = _mm256_setzero_si256();
                for (index, &run) in runs.iter().enumerate() {
                    let first = _mm256_set1_epi32(vector.0[super::RUN * index] as i32);
                    wrong = _mm256_or_si256(
                        wrong,
                        _mm256_xor_si256(run, _mm256_add_epi32(first, steps)),
                    );
                }
                _mm256_testz_si256(wrong, wrong) != 0
            }
        }

        #[inline(always)]
        fn blend(self, to: &mut Vector, from: &Vector, mask: u32) {
            // SAFETY: `self` proves that the host has AVX2.
            unsafe { blend(transmute_mut!(to), transmute_ref!(from), mask) }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn blend(to: &mut [__m256; 4], from: &[__m256; 4], mask: u32) {
        for part in 0..4 {
            // Each lane shifts its own bit of the mask to the top.
            let shifts = _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24);
            let shifts = _mm256_sub_epi32(shifts, _mm256_set1_epi32(8 * part as i32));
            let chosen = _mm256_sllv_epi32(_mm256_set1_epi32(mask as i32), shifts);
            let mut blended = _mm256_blendv_ps(to[part], from[part], _mm256_castsi256_ps(chosen));
            // SAFETY: it is empty. It only keeps the compiler from using a masked store, which
            // the next instruction's load would have to wait for.
            unsafe {
                asm!("/* {} */", inout(ymm_reg) blended, options(pure, nomem, nostack, preserves_flags))
            };
            to[part] = blended;
        }
    }
}

/// Calls `work` with the host's default rounding and denormals. A program built with
/// `-ffast-math` changes them for all of its threads.
pub(crate) fn with_default_floats<R>(work: impl FnOnce() -> R) -> R {
    /// Sets the control register, and returns what it held.
    fn exchange(mut control: u64) -> u64 {
        // SAFETY: the register is set to the default that Rust assumes, or back to the caller's.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            let new = control;
            core::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut control, in(reg) &new);
        }
        // SAFETY: the register is set to the default that Rust assumes, or back to the caller's.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            core::arch::asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) control, in(reg) control);
        }
        core::mem::take(&mut control)
    }
    let saved = exchange(if cfg!(target_arch = "x86_64") { 0x1f80 } else { 0 });
    let result = work();
    exchange(saved);
    result
}
