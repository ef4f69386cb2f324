//! A fixed array of objects with counted references and keys that go stale.
//!
//! A slot passes through four types: [`Vacant`] (reserved), [`Unique`] (holds a value that only
//! its owner reaches), [`Ref`] (published, and shared), and `Unique` again when the last `Ref`
//! goes. One word a slot holds the generation, two flags and the count, so lookups take no lock.
//!
//! The oldest free slot is reused first, and only once a quarantine of others are free too. That
//! lets a stale address, which has no generation, be recognised for a while.
#![allow(unsafe_code)]

use super::CacheLine;
use crate::Platform;
use crate::atomic::{AtomicU32, AtomicU64, Ordering::*, cold_path};
use crate::sync::{SpinLock, with_spin_lock};
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::Deref;
use core::ptr::{self, NonNull};

/// Lookups by key or address succeed.
const LISTED: u64 = 1 << 31;
const COUNT: u64 = LISTED - 1;
/// The count sticks here, so that leaked references cannot wrap it.
const SATURATED: u64 = 1 << 30;
/// A generation has 30 bits, which leaves two in a key for the caller's tag.
const GENERATION: u64 = ((1 << 30) - 1) << 32;
/// One of the counted references is the slab's own, which [`Slab::remove`] takes.
const OWNED: u64 = 1 << 62;

/// Bits of [`SlotState::flags`].
const HAS_VALUE: u32 = 1;
const IS_LIMITED: u32 = 2;

/// What a [`Slab`] holds.
pub trait Item: Send + Sync + Sized {
    /// Whether a value stays in its slot for the slot's next user. Such a value is written once
    /// and never dropped, so [`Slab::kept`] can lend it without a reference.
    const IS_KEPT: bool = false;

    /// Gets the slot when its last reference has gone. Dropping `slot` frees it.
    #[inline(always)]
    fn release(_slot: Unique<'_, Self>) {}
}

/// A slot's index in the low half and its generation in bits 32 to 61. Lookups ignore the top two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub u64);

impl Key {
    /// The slot's index.
    pub const fn index(self) -> u32 {
        self.0 as u32
    }
}

/// A slot's bookkeeping. Zeroed memory is an unused one.
#[derive(Debug, Default)]
pub struct SlotState {
    word: AtomicU64,
    /// Written under the free list's lock.
    next_free: AtomicU32,
    /// Written by the slot's sole owner.
    flags: AtomicU32,
}

/// Room for one value. Any bytes are an unused one.
#[repr(transparent)]
pub struct SlotValue<T>(UnsafeCell<MaybeUninit<T>>);

// SAFETY: only a slot's sole owner writes or drops the value, and references only share it.
unsafe impl<T: Send + Sync> Sync for SlotValue<T> {}

impl<T> Default for SlotValue<T> {
    fn default() -> Self {
        Self(UnsafeCell::new(MaybeUninit::uninit()))
    }
}

#[derive(Default)]
struct FreeList {
    oldest: u32,
    newest: u32,
    len: u32,
    /// How many limited slots are out.
    limited: u32,
}

/// A table of slots with generations, whose items are counted.
pub struct Slab<'a, T> {
    states: &'a [SlotState],
    values: &'a [SlotValue<T>],
    platform: &'a dyn Platform,
    limit: u32,
    quarantine: u32,
    first_generation: u32,
    high_water: AtomicU32,
    /// Apart from what lookups read.
    free: CacheLine<SpinLock<FreeList>>,
}

impl<'a, T: Item> Slab<'a, T> {
    /// An empty slab. Slots are touched only as they are needed.
    ///
    /// # Safety
    /// The arrays have one length, the states are unused, and nothing else uses either.
    pub unsafe fn new(
        states: &'a [SlotState],
        values: &'a [SlotValue<T>],
        platform: &'a dyn Platform,
    ) -> Self {
        const { assert!(size_of::<T>() != 0) };
        Self {
            states,
            values,
            platform,
            limit: u32::MAX,
            quarantine: 0,
            first_generation: 0,
            high_water: AtomicU32::new(0),
            free: CacheLine(SpinLock::new(FreeList::default())),
        }
    }

    /// Lets [`Slab::reserve_limited`] have at most `limit` slots at a time.
    #[must_use]
    pub fn with_limit(self, limit: u32) -> Self {
        Self { limit, ..self }
    }

    /// Keeps up to `quarantine` freed slots waiting while fresh ones last.
    #[must_use]
    pub fn with_quarantine(self, quarantine: u32) -> Self {
        Self { quarantine, ..self }
    }

    /// Starts each slot's generations after this one, so that another slab's keys miss.
    #[must_use]
    pub fn starting_after(self, first_generation: u32) -> Self {
        Self { first_generation, ..self }
    }

    /// Takes a free slot, if there is one.
    #[inline]
    pub fn reserve(&self) -> Option<Vacant<'_, T>> {
        self.take_free(false)
    }

    /// Takes a free slot, unless the [limit](Slab::with_limit) is reached.
    #[inline(always)]
    pub fn reserve_limited(&self) -> Option<Vacant<'_, T>> {
        self.take_free(true)
    }

    #[inline(always)]
    fn take_free(&self, is_limited: bool) -> Option<Vacant<'_, T>> {
        let index = with_spin_lock(
            &self.free.0,
            self.platform,
            #[inline(always)]
            |free| {
                let fresh = self.high_water.load(Relaxed);
                let index = if is_limited && free.limited == self.limit {
                    cold_path();
                    return None;
                } else if free.len <= self.quarantine && (fresh as usize) < self.states.len() {
                    cold_path();
                    self.high_water.store(fresh + 1, Relaxed);
                    fresh
                } else {
                    free.len = free.len.checked_sub(1)?;
                    let next = self.states.get(free.oldest as usize)?.next_free.load(Relaxed);
                    core::mem::replace(&mut free.oldest, next)
                };
                free.limited += u32::from(is_limited);
                Some(index)
            },
        )?;
        let place = self.place(index)?;
        let flags = place.state().flags.load(Relaxed) & HAS_VALUE;
        // Release: `kept` may read this store in place of the one that set `HAS_VALUE`.
        place.state().flags.store(if is_limited { flags | IS_LIMITED } else { flags }, Release);
        Some(Vacant(place))
    }

    /// Adds a value that lives until [`Slab::remove`], unless the slab is full.
    pub fn insert(&self, value: T) -> Option<Key> {
        Some(self.reserve()?.fill(|| value).into_key())
    }

    /// The value with this key, unless it has been withdrawn or removed.
    #[inline]
    pub fn get(&self, key: Key) -> Option<Ref<'_, T>> {
        self.place(key.index())?.retain_if(|word| is_listed_as(word, key))
    }

    /// The value in a slot, of any generation, unless it has been withdrawn or removed.
    #[inline]
    pub fn get_listed(&self, index: u32) -> Option<Ref<'_, T>> {
        self.place(index)?.retain_if(|word| word & LISTED != 0)
    }

    /// The value in a slot, if any reference to it is left.
    #[inline]
    pub fn get_live(&self, index: u32) -> Option<Ref<'_, T>> {
        self.place(index)?.retain_if(|word| word & COUNT != 0)
    }

    /// Every value to which a reference is left. This visits every slot that has ever been used.
    pub fn iter(&self) -> impl Iterator<Item = Ref<'_, T>> {
        (0..self.high_water()).filter_map(|index| self.get_live(index))
    }

    /// Withdraws a value that the slab [owns](Unique::into_key), and returns the slab's reference.
    pub fn remove(&self, key: Key) -> Option<Ref<'_, T>> {
        let place = self.place(key.index())?;
        let disown = |word: u64| {
            (is_listed_as(word, key) && word & OWNED != 0).then_some(word & !(LISTED | OWNED))
        };
        // Acquire: pairs with `publish`.
        place.state().word.fetch_update(Acquire, Relaxed, disown).ok().map(|_| Ref(place))
    }

    /// Removes the value in a slot, of any generation, and drops the slab's reference in the same
    /// step. Returns whether the slab owned one.
    #[inline(always)]
    pub fn remove_at(&self, index: u32) -> bool {
        let disown = |word: u64| (word & OWNED != 0).then(|| less_one(word & !(LISTED | OWNED)));
        self.place(index).is_some_and(
            #[inline(always)]
            |place| place.release_with(disown),
        )
    }

    /// How many references a slot's value has at this moment.
    #[inline(always)]
    pub fn count_at(&self, index: u32) -> u32 {
        self.states.get(index as usize).map_or(0, |state| (state.word.load(Relaxed) & COUNT) as u32)
    }

    /// Every slot that has ever been used is below this.
    pub fn high_water(&self) -> u32 {
        self.high_water.load(Relaxed)
    }

    /// The addresses of the values.
    pub fn addresses(&self) -> core::ops::Range<usize> {
        let values = self.values.as_ptr_range();
        values.start.expose_provenance()..values.end.addr()
    }

    /// The slot whose value is at `address`, in use or not.
    #[inline(always)]
    pub fn index_of(&self, address: usize) -> Option<u32> {
        let index = index_at::<T>(address.wrapping_sub(self.values.as_ptr().addr()));
        (index < self.states.len()).then_some(index as u32)
    }

    /// The [kept](Item::IS_KEPT) value of a slot that has ever had one.
    #[inline]
    pub fn kept(&self, index: u32) -> Option<&T> {
        // Acquire: pairs with `fill`.
        self.kept_if(index, |state| state.flags.load(Acquire) & HAS_VALUE != 0)
    }

    /// Whether a slot was last taken by [`Slab::reserve_limited`].
    pub fn is_limited(&self, index: u32) -> bool {
        // Relaxed: the answer guards no data.
        self.states.get(index as usize).is_some_and(|it| it.flags.load(Relaxed) & IS_LIMITED != 0)
    }

    /// The kept value of a slot, if any reference to it is left.
    #[inline(always)]
    pub fn kept_if_live(&self, index: u32) -> Option<&T> {
        // Acquire: pairs with `publish`.
        self.kept_if(index, |state| state.word.load(Acquire) & COUNT != 0)
    }

    #[inline(always)]
    fn kept_if(&self, index: u32, has_value: impl FnOnce(&SlotState) -> bool) -> Option<&T> {
        const { assert!(T::IS_KEPT) };
        let value = self.values.get(index as usize)?;
        // SAFETY: the state shows that the value was written, and it is never written again.
        has_value(self.states.get(index as usize)?)
            .then(|| unsafe { (*value.0.get()).assume_init_ref() })
    }

    /// A function from an address to the kept value there, unless that has been withdrawn. A loop
    /// over many addresses keeps it in registers.
    #[inline(always)]
    pub fn kept_finder<'s>(&'s self) -> impl Fn(usize) -> Option<&'s T> {
        const { assert!(T::IS_KEPT) };
        let (values, states) = (self.values.as_ptr(), self.states);
        // Only an argument can carry the attribute.
        core::convert::identity(
            #[inline(always)]
            move |address: usize| {
                let offset = address.wrapping_sub(values.addr());
                // Acquire: pairs with `publish`.
                if states.get(index_at::<T>(offset))?.word.load(Acquire) & LISTED == 0 {
                    return None;
                }
                // SAFETY: each state has a value, and a listed one was written for good.
                Some(unsafe { &*values.byte_add(offset).cast() })
            },
        )
    }

    /// Takes back what [`Ref::into_index`] gave up.
    ///
    /// # Safety
    /// `index` came from that function, for this slab, and is taken back only once.
    #[inline]
    pub unsafe fn ref_from_index(&self, index: u32) -> Ref<'_, T> {
        // SAFETY: the index was a slot's.
        Ref(unsafe { self.place(index).unwrap_unchecked() })
    }

    /// Takes back what [`Unique::into_index`] gave up.
    ///
    /// # Safety
    /// `index` came from that function, for this slab, and is taken back only once.
    pub unsafe fn unique_from_index(&self, index: u32) -> Unique<'_, T> {
        // SAFETY: the index was a slot's.
        Unique(unsafe { self.place(index).unwrap_unchecked() })
    }

    /// Shows every value that is left, whoever holds it, so that its memory can be freed.
    ///
    /// # Safety
    /// Nothing uses the slab or its values any more.
    pub unsafe fn leftovers(&self) -> impl Iterator<Item = &mut T> {
        let used = self.states.iter().zip(self.values).take(self.high_water() as usize);
        used.filter(|(state, _)| state.flags.load(Relaxed) & HAS_VALUE != 0)
            // SAFETY: the flag shows that the value is there, and nothing else refers to it.
            .map(|(_, value)| unsafe { (*value.0.get()).assume_init_mut() })
    }

    #[inline(always)]
    fn place(&self, index: u32) -> Option<Place<'_, T>> {
        let value = NonNull::from(self.values.get(index as usize)?).cast();
        Some(Place { slab: NonNull::from(self), value, lifetime: PhantomData })
    }
}

/// A huge index for an offset that is not a whole number of values.
#[inline(always)]
fn index_at<T>(offset: usize) -> usize {
    match size_of::<T>() {
        size if size.is_power_of_two() => offset.rotate_right(size.ilog2()),
        size if offset.is_multiple_of(size) => offset / size,
        _ => usize::MAX,
    }
}

#[inline(always)]
fn is_listed_as(word: u64, key: Key) -> bool {
    word & (GENERATION | LISTED) == key.0 & GENERATION | LISTED
}

/// The word after a reference has gone.
#[inline(always)]
fn less_one(word: u64) -> u64 {
    match word & COUNT {
        1 => word & GENERATION,
        SATURATED.. => word,
        _ => word - 1,
    }
}

/// A slot. It holds pointers, since dropping a value may free the slab, and a reference in an
/// argument would have to stay valid until the function returned.
struct Place<'a, T> {
    slab: NonNull<Slab<'a, T>>,
    value: NonNull<T>,
    lifetime: PhantomData<&'a Slab<'a, T>>,
}

// SAFETY: it stands for a reference to the slab, whose values may be used and dropped anywhere.
unsafe impl<T: Item> Send for Place<'_, T> {}
// SAFETY: sharing it shares only the slab and the value, which are both `Sync`.
unsafe impl<T: Item> Sync for Place<'_, T> {}

impl<'a, T: Item> Place<'a, T> {
    #[inline(always)]
    fn copy(&self) -> Self {
        Self { ..*self }
    }

    #[inline(always)]
    fn slab(&self) -> &'a Slab<'a, T> {
        // SAFETY: `Slab::place` made the pointer from such a reference.
        unsafe { self.slab.as_ref() }
    }

    #[inline(always)]
    fn index(&self) -> u32 {
        ((self.value.addr().get() - self.slab().values.as_ptr().addr()) / size_of::<T>()) as u32
    }

    #[inline(always)]
    fn state(&self) -> &'a SlotState {
        // SAFETY: each value has a state.
        unsafe { self.slab().states.get_unchecked(self.index() as usize) }
    }

    /// The key of the slot's next generation. A generation is never 0.
    #[inline(always)]
    fn next_key(&self) -> Key {
        let last = match self.state().word.load(Relaxed) {
            0 => u64::from(self.slab().first_generation) << 32,
            word => word,
        };
        Key((last.wrapping_add(1 << 32) & GENERATION).max(1 << 32) | u64::from(self.index()))
    }

    /// Lists the slot under a new generation, with one reference. The caller is its sole owner.
    #[inline(always)]
    fn publish(&self, flags: u64) -> Key {
        let key = self.next_key();
        // Release: whoever finds the slot sees its value.
        self.state().word.store(key.0 & GENERATION | flags | LISTED | 1, Release);
        key
    }

    #[inline(always)]
    fn retain_if(self, is_allowed: impl Fn(u64) -> bool) -> Option<Ref<'a, T>> {
        let add = |word: u64| is_allowed(word).then_some(word + u64::from(word & SATURATED == 0));
        // Acquire: pairs with `publish`.
        self.state().word.fetch_update(Acquire, Relaxed, add).ok().map(|_| Ref(self))
    }

    /// Applies `update`, which drops one reference or refuses. Returns whether it did.
    #[inline(always)]
    fn release_with(self, update: impl FnMut(u64) -> Option<u64>) -> bool {
        // AcqRel: every holder's use of the value comes before the last one's clean-up.
        let before = self.state().word.fetch_update(AcqRel, Relaxed, update);
        if matches!(before, Ok(word) if word & COUNT == 1) {
            T::release(Unique(self));
        }
        before.is_ok()
    }

    #[inline(always)]
    fn free(&self) {
        let (slab, index) = (self.slab(), self.index());
        let is_limited = self.state().flags.load(Relaxed) & IS_LIMITED != 0;
        with_spin_lock(
            &slab.free.0,
            slab.platform,
            #[inline(always)]
            |free| {
                match slab.states.get(free.newest as usize) {
                    Some(newest) if free.len > 0 => newest.next_free.store(index, Relaxed),
                    _ => free.oldest = index,
                }
                (free.newest, free.len) = (index, free.len + 1);
                free.limited -= u32::from(is_limited);
            },
        );
    }
}

/// A reserved slot. Dropping it frees the slot.
pub struct Vacant<'a, T: Item>(Place<'a, T>);

impl<'a, T: Item> Vacant<'a, T> {
    /// The slot's index.
    #[inline(always)]
    pub fn index(&self) -> u32 {
        self.0.index()
    }

    /// The key that the value will have.
    pub fn key(&self) -> Key {
        self.0.next_key()
    }

    /// Puts in what `make` returns, unless the slot has a [kept](Item::IS_KEPT) value.
    #[inline(always)]
    pub fn fill(self, make: impl FnOnce() -> T) -> Unique<'a, T> {
        let Ok(unique) = self.try_fill(|| Ok::<T, core::convert::Infallible>(make()));
        unique
    }

    /// The same, and frees the slot if `make` fails.
    #[inline(always)]
    pub fn try_fill<E>(self, make: impl FnOnce() -> Result<T, E>) -> Result<Unique<'a, T>, E> {
        let flags = self.0.state().flags.load(Relaxed);
        if flags & HAS_VALUE == 0 {
            // SAFETY: the slot is reserved and has no value, so nothing refers to one.
            unsafe { self.0.value.write(make()?) };
            // Release: pairs with `Slab::kept`.
            self.0.state().flags.store(flags | HAS_VALUE, Release);
        }
        Ok(Unique(ManuallyDrop::new(self).0.copy()))
    }
}

impl<T: Item> Drop for Vacant<'_, T> {
    fn drop(&mut self) {
        self.0.free();
    }
}

/// A value that no lookup finds. Dropping it drops the value, unless that is
/// [kept](Item::IS_KEPT), and frees the slot.
pub struct Unique<'a, T: Item>(Place<'a, T>);

impl<'a, T: Item> Unique<'a, T> {
    /// The slot's index.
    #[inline(always)]
    pub fn index(&self) -> u32 {
        self.0.index()
    }

    /// Lets lookups find the value, for as long as a reference to it is left.
    #[inline(always)]
    pub fn publish(self) -> Ref<'a, T> {
        self.0.publish(0);
        Ref(ManuallyDrop::new(self).0.copy())
    }

    /// Lets lookups find the value, and leaves it to the slab until [`Slab::remove`].
    #[inline(always)]
    pub fn into_key(self) -> Key {
        ManuallyDrop::new(self).0.publish(OWNED)
    }

    /// Drops a [kept](Item::IS_KEPT) value's slot, with no call even in a build for size.
    #[inline(always)]
    pub fn free(self) {
        const { assert!(T::IS_KEPT) };
        ManuallyDrop::new(self).0.free();
    }

    /// Leaves the slot as it is, for [`Slab::unique_from_index`].
    pub fn into_index(self) -> u32 {
        ManuallyDrop::new(self).index()
    }
}

impl<T: Item> Deref for Unique<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `fill` wrote the value, and only this type's drop ends it.
        unsafe { self.0.value.as_ref() }
    }
}

impl<T: Item> Drop for Unique<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if !T::IS_KEPT {
            self.0.state().flags.fetch_and(!HAS_VALUE, Relaxed);
            // SAFETY: the value is there, and no reference to it is left.
            unsafe { ptr::drop_in_place(self.0.value.as_ptr()) };
        }
        self.0.free();
    }
}

/// A counted reference. As with `Arc`, most of its functions are not methods, so as not to hide
/// the value's.
pub struct Ref<'a, T: Item>(Place<'a, T>);

impl<'a, T: Item> Ref<'a, T> {
    /// The slot's index.
    #[inline(always)]
    pub fn index(this: &Self) -> u32 {
        this.0.index()
    }

    /// The value's key.
    #[inline]
    pub fn key(this: &Self) -> Key {
        Key(this.0.state().word.load(Relaxed) & GENERATION | u64::from(this.0.index()))
    }

    /// How many references there are. After a result of 1, all the others' uses have ended.
    #[inline]
    pub fn count(this: &Self) -> u32 {
        // Acquire: pairs with each other reference's drop.
        (this.0.state().word.load(Acquire) & COUNT) as u32
    }

    /// Whether lookups by key find the value.
    #[inline]
    pub fn is_listed(this: &Self) -> bool {
        this.0.state().word.load(Relaxed) & LISTED != 0
    }

    /// Stops lookups by key or address. Returns whether this call was the one that did.
    #[inline]
    pub fn withdraw(this: &Self) -> bool {
        this.0.state().word.fetch_and(!LISTED, Relaxed) & LISTED != 0
    }

    /// Lists a value again under a new key, if this is the only reference to it.
    #[inline]
    pub fn relist(this: &Self) -> Option<Key> {
        let (word, key) = (&this.0.state().word, this.0.next_key());
        let alone = word.load(Relaxed) & GENERATION | 1;
        // AcqRel: pairs with the other references' drops, and with later lookups.
        word.compare_exchange(alone, key.0 & GENERATION | LISTED | 1, AcqRel, Relaxed).ok()?;
        Some(key)
    }

    /// Leaves the reference counted, for [`Slab::ref_from_index`].
    #[inline]
    pub fn into_index(this: Self) -> u32 {
        ManuallyDrop::new(this).0.index()
    }
}

impl<T: Item> Clone for Ref<'_, T> {
    #[inline]
    fn clone(&self) -> Self {
        core::mem::forget(self.0.copy().retain_if(|_| true));
        Self(self.0.copy())
    }
}

impl<T: Item> Deref for Ref<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the value is dropped only after the last reference.
        unsafe { self.0.value.as_ref() }
    }
}

impl<T: Item> Drop for Ref<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.copy().release_with(|word| Some(less_one(word)));
    }
}
