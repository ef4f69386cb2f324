//! The seeded order of the reordering test mode.

/// SplitMix64: small, and good enough to shuffle with.
#[derive(Clone, Copy)]
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }
}

/// Where a permutation of `0..count`, the same for the same seed, puts `position`.
pub(super) fn permute(position: u64, count: u64, mut random: Random) -> u64 {
    let mask = count.checked_next_power_of_two().map_or(u64::MAX, |power| power - 1);
    let (factor, offset) = (random.next() | 1, random.next());
    // Each step permutes the numbers under the mask, so walking on comes back below `count`.
    let mut place = position;
    loop {
        place = place.wrapping_mul(factor).wrapping_add(offset) & mask;
        place ^= place >> 1;
        if place < count || position >= count {
            return place;
        }
    }
}
