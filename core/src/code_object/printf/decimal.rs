//! The exact decimal digits of an `f64`. `core::fmt` has them too, in fifteen times the code.

/// A number that is not negative: its digits times ten to the power of `scale`.
pub(super) struct Decimal {
    /// The lowest first. No `f64` has more than 767, and those from `len` on are 0.
    digits: [u8; 768],
    len: usize,
    pub(super) scale: isize,
}

impl Decimal {
    /// The value of `significand` times two to the power of `exponent`, the parts of an `f64`.
    pub(super) fn new(significand: u64, exponent: isize) -> Self {
        let mut this = Self { digits: [0; _], len: 0, scale: 0 };
        if significand == 0 {
            return this;
        }
        this.multiply_and_add(1, significand);
        // Halving is multiplying by five and moving the point.
        let base: u64 = if exponent < 0 { 5 } else { 2 };
        this.scale = exponent.min(0);
        let mut remaining = exponent.unsigned_abs() as u32;
        while remaining > 0 {
            let step = remaining.min(25);
            this.multiply_and_add(base.pow(step), 0);
            remaining -= step;
        }
        this
    }

    /// The power of ten of the highest digit.
    pub(super) fn magnitude(&self) -> isize {
        self.scale + self.len.max(1) as isize - 1
    }

    /// The digit that counts this power of ten.
    pub(super) fn digit(&self, power: isize) -> u8 {
        let index = (power - self.scale) as usize;
        self.digits.get(index).copied().unwrap_or(0)
    }

    /// Rounds to a multiple of this power of ten, and a tie to the even one.
    pub(super) fn round(&mut self, power: isize) {
        if power <= self.scale {
            return;
        }
        let breaks_tie = self.digit(power) % 2 == 1
            || (self.scale..power - 1).any(|lower| self.digit(lower) != 0);
        let goes_up = self.digit(power - 1) + u8::from(breaks_tie) > 5;
        for index in 0..self.digits.len() {
            self.digits[index] = self.digit(power + index as isize);
        }
        self.len = self.len.saturating_sub((power - self.scale) as usize);
        self.scale = power;
        self.multiply_and_add(1, goes_up.into());
    }

    fn multiply_and_add(&mut self, factor: u64, mut carry: u64) {
        for (index, digit) in self.digits.iter_mut().enumerate() {
            if index >= self.len && carry == 0 {
                return;
            }
            carry += u64::from(*digit) * factor;
            *digit = (carry % 10) as u8;
            carry /= 10;
            self.len = self.len.max(index + 1);
        }
    }
}
