//! A double-ended queue in the caller's memory, whose capacity is chosen at run time.

use core::mem::MaybeUninit;

/// Items that are left in it when it is dropped are leaked.
pub(super) struct Deque<'a, T> {
    /// The `len` slots from `front` on, wrapping at the end, are initialised.
    slots: &'a mut [MaybeUninit<T>],
    front: usize,
    len: usize,
}

impl<'a, T> Deque<'a, T> {
    pub fn new(slots: &'a mut [MaybeUninit<T>]) -> Self {
        Self { slots, front: 0, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn is_full(&self) -> bool {
        self.len == self.slots.len()
    }

    #[inline]
    fn slot_of(&self, index: usize) -> usize {
        let slot = self.front + index;
        slot.checked_sub(self.slots.len()).unwrap_or(slot)
    }

    /// The item that is `index` places from the front.
    #[inline]
    pub fn get(&mut self, index: usize) -> Option<&mut T> {
        let slot = (index < self.len).then(|| self.slot_of(index))?;
        // SAFETY: the index is below `len`, so its slot is initialised.
        Some(unsafe { self.slots.get_mut(slot)?.assume_init_mut() })
    }

    pub fn back(&mut self) -> Option<&mut T> {
        self.get(self.len.wrapping_sub(1))
    }

    /// Adds `item` at `index`, in time that grows with the items behind it. A full deque drops it.
    #[inline]
    pub fn insert(&mut self, index: usize, item: T) {
        let (is_full, end) = (self.is_full(), self.slot_of(self.len));
        let Some(slot) = self.slots.get_mut(end).filter(|_| !is_full) else { return };
        slot.write(item);
        for later in (index..self.len).rev() {
            self.slots.swap(self.slot_of(later), self.slot_of(later + 1));
        }
        self.len += 1;
    }

    #[inline]
    pub fn push_back(&mut self, item: T) {
        self.insert(self.len, item);
    }

    #[inline]
    pub fn pop_front(&mut self) -> Option<T> {
        let front: *const T = self.get(0)?;
        // SAFETY: the item is initialised, and its slot leaves the initialised range below.
        let item = unsafe { front.read() };
        (self.front, self.len) = (self.slot_of(1), self.len - 1);
        Some(item)
    }

    /// The index of the first item that is not `before`, in a deque that is sorted that way.
    #[inline]
    pub fn partition_point(&mut self, before: impl Fn(&T) -> bool) -> usize {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low.midpoint(high);
            match self.get(middle).is_some_and(|item| before(item)) {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }
}
