//! Sets of cores.

/// The most cores that a set can name.
pub const MAX_CORES: u32 = 1024;

/// A set of cores. Core `n` is bit `n % usize::BITS` of word `n / usize::BITS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CoreSet(pub [usize; (MAX_CORES / usize::BITS) as usize]);

impl CoreSet {
    /// The set of no cores.
    pub const EMPTY: Self = Self([0; _]);

    /// The number of cores in the set.
    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    /// The set of just the `n`th core of this one, starting again after the last.
    pub fn only(&self, n: u32) -> Self {
        let place = |core: u32| ((core / usize::BITS) as usize, 1 << (core % usize::BITS));
        let mut places = (0..MAX_CORES).map(place).filter(|&(word, bit)| self.0[word] & bit != 0);
        let mut only = Self::EMPTY;
        if let Some((word, bit)) = places.nth((n % self.count().max(1)) as usize) {
            only.0[word] = bit;
        }
        only
    }

    /// Moves the calling thread to these cores, if the OS can.
    #[cfg(feature = "cpu-agent")]
    pub(crate) fn bind_this_thread(&self) {
        super::get().bind_to(self);
    }
}
