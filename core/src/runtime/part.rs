//! Values that live and die together in one [`Storage`], such as the parts of a runtime.
//!
//! One count covers a whole [`Group`]. Handles and threads hold a [`Shared`], which is counted. A
//! part reaches an earlier part through a [`Link`], which is not, so the parts do not keep
//! themselves alive. When the last `Shared` goes, the parts are dropped, newest first.

use crate::runtime::memory::Memory;
use crate::runtime::storage::{Size, Storage, StorageRef};
use crate::{Error, Result};
use core::any::TypeId;
use core::ffi::c_void;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};

/// On a cache line of its own, because handles come and go while workers read the parts.
struct GroupState {
    references: AtomicUsize,
    /// Release and acquire: a part is complete before it can be found.
    newest: AtomicPtr<Node>,
    storage: StorageRef,
}

/// How every [`Part`] begins.
struct Node {
    /// It is not counted.
    group: ManuallyDrop<Group>,
    earlier: Option<NonNull<Node>>,
    kind: TypeId,
    drop: unsafe fn(NonNull<Node>),
}

/// A value in a [`Group`]. Methods that hand out handles to it are written on `Part<T>`.
#[repr(C)]
pub struct Part<T> {
    node: Node,
    value: T,
}

// SAFETY: of the node, a shared part uses only the group's atomic count.
unsafe impl<T: Send + Sync> Sync for Part<T> {}

impl<T> Part<T> {
    /// The room that a part takes in its storage.
    pub const SIZE: Size = Size::array::<Self>(1);

    /// A counted reference to this part.
    #[inline]
    pub fn share(&self) -> Shared<T> {
        // Relaxed: whatever lent the part keeps the group meanwhile.
        self.node.group.state().references.fetch_add(1, Relaxed);
        Shared(Uncounted(self.into()))
    }

    /// An uncounted reference to this part.
    ///
    /// # Safety
    /// The link is used only while something else keeps the group, or by a later part as that is
    /// dropped. Storing it in a later part of the same group ensures that.
    #[inline]
    pub unsafe fn link(&self) -> Link<T> {
        Uncounted(self.into())
    }

    /// Whether `other` lives as long as this part.
    pub fn is_grouped_with<U>(&self, other: &Part<U>) -> bool {
        self.node.group.0 == other.node.group.0
    }

    /// The group's part of type `U`, for a handle whose own part is an earlier one. It is a search.
    pub fn sibling<U: 'static>(&self) -> Option<&Part<U>> {
        // Once parts are being dropped, the list is empty.
        let mut next = NonNull::new(self.node.group.state().newest.load(Acquire));
        // SAFETY: the group lasts while this part is lent, its nodes never change, and a node of that
        // kind begins a `Part<U>`.
        unsafe {
            while next?.as_ref().kind != TypeId::of::<U>() {
                next = next?.as_ref().earlier;
            }
            Some(next?.cast().as_ref())
        }
    }

    /// # Safety
    /// `node` begins a `Part<T>` that is not used again.
    unsafe fn drop_value(node: NonNull<Node>) {
        // SAFETY: the node is the part's first field, and this is the value's last use.
        unsafe { node.cast::<Self>().drop_in_place() }
    }
}

impl<T> Deref for Part<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

/// A reference with no lifetime, to something that its holder cannot outlive. What it lends is
/// borrowed from the holder, as a `&'static` would not be.
#[repr(transparent)]
pub struct Uncounted<D: ?Sized>(NonNull<D>);

/// An uncounted reference to a [`Part`], from a later part of the same group.
pub type Link<T> = Uncounted<Part<T>>;

// SAFETY: it stands for a `&D`.
unsafe impl<D: ?Sized + Sync> Send for Uncounted<D> {}
// SAFETY: it stands for a `&D`.
unsafe impl<D: ?Sized + Sync> Sync for Uncounted<D> {}

impl<D: ?Sized> Uncounted<D> {
    /// # Safety
    /// The value stays valid and in place for as long as the result is used.
    #[inline(always)]
    pub unsafe fn new(value: &D) -> Self {
        Self(value.into())
    }
}

impl<D: ?Sized> Deref for Uncounted<D> {
    type Target = D;

    #[inline(always)]
    fn deref(&self) -> &D {
        // SAFETY: whoever made the reference keeps the value.
        unsafe { self.0.as_ref() }
    }
}

/// A counted reference to a [`Part`], which keeps its whole group.
pub struct Shared<T>(Link<T>);

impl<T> Shared<T> {
    /// `value` as the only part of a group, in storage of its own.
    pub fn new(memory: &'static dyn Memory, value: T) -> Result<Self>
    where
        T: Send + Sync + 'static,
    {
        let storage = &mut Storage::new(memory, Group::SIZE + Part::<T>::SIZE)?;
        Group::new(storage)?.add(storage, value)
    }

    /// The reference as a word, for a new thread or for C.
    pub fn into_raw(self) -> *mut c_void {
        ManuallyDrop::new(self).0.0.as_ptr().cast()
    }

    /// # Safety
    /// `raw` came from [`Shared::into_raw`] for this `T`, and is taken back only here.
    pub unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: `into_raw` never returns null.
        Self(Uncounted(unsafe { NonNull::new_unchecked(raw.cast()) }))
    }
}

/// A counted reference to something inside a [`Part`], such as a trait object.
pub struct SharedAs<D: ?Sized> {
    value: Uncounted<D>,
    _group: Group,
}

impl<D: ?Sized> SharedAs<D> {
    /// Keeps `part`, and lends what `view` finds in it.
    pub fn new<T>(part: &Part<T>, view: fn(&Part<T>) -> &D) -> Self {
        let group = ManuallyDrop::new(part.share()).node.group.0;
        Self { value: Uncounted(view(part).into()), _group: Group(group) }
    }
}

impl<D: ?Sized> Deref for SharedAs<D> {
    type Target = D;

    #[inline(always)]
    fn deref(&self) -> &D {
        &self.value
    }
}

impl<T> Deref for Shared<T> {
    type Target = Part<T>;

    #[inline(always)]
    fn deref(&self) -> &Part<T> {
        &self.0
    }
}

impl<T> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Self {
        self.share()
    }
}

impl<T> Drop for Shared<T> {
    #[inline]
    fn drop(&mut self) {
        drop(Group(self.node.group.0));
    }
}

/// Parts that are being assembled. It counts as one reference to them.
pub struct Group(NonNull<GroupState>);

// SAFETY: the count is atomic, and every part may be dropped on any thread.
unsafe impl Send for Group {}
// SAFETY: a shared group reaches only its atomics.
unsafe impl Sync for Group {}

impl Group {
    /// The room that a group takes in its storage, beside that of its parts.
    pub const SIZE: Size = Size::array::<GroupState>(1);

    /// An empty group in `storage`.
    pub fn new(storage: &mut Storage) -> Result<Self> {
        let (place, storage) = storage.uninit(1)?.into_raw();
        let state = GroupState { references: 1.into(), newest: AtomicPtr::default(), storage };
        // SAFETY: the place is fresh, and the state keeps it mapped.
        unsafe { place.write(MaybeUninit::new(state)) };
        Ok(Self(place.cast()))
    }

    #[inline(always)]
    fn state(&self) -> &GroupState {
        // SAFETY: a `Group` is counted, or else is in a part, which exists only while its group does.
        unsafe { self.0.as_ref() }
    }

    /// Moves `value` into the group's `storage`, as the newest part.
    pub fn add<T: Send + Sync + 'static>(
        &mut self,
        storage: &mut Storage,
        value: T,
    ) -> Result<Shared<T>> {
        let (place, mapping) = storage.uninit::<Part<T>>(1)?.into_raw();
        let (place, state) = (place.cast::<Part<T>>(), self.state());
        if state.storage != mapping {
            return Err(Error::InvalidArgument);
        }
        let node = Node {
            group: ManuallyDrop::new(Self(self.0)),
            // Relaxed: until the group's last reference goes, only this `Group` writes it.
            earlier: NonNull::new(state.newest.load(Relaxed)),
            kind: TypeId::of::<T>(),
            drop: Part::<T>::drop_value,
        };
        // SAFETY: the place is fresh, and the group keeps it mapped, since it is in its own storage.
        unsafe { place.write(Part { node, value }) };
        state.newest.store(place.as_ptr().cast(), Release);
        Ok(Uncounted(place).share())
    }

    #[cold]
    fn drop_parts(&mut self) {
        // A part's drop may make a handle for a moment, which must not count as the last.
        self.state().references.store(1, Relaxed);
        let mut next = NonNull::new(self.state().newest.swap(core::ptr::null_mut(), Relaxed));
        // SAFETY: the last reference has gone, so nothing else uses the group. Each part is dropped
        // once, before those that it links to, and the storage is released after them all.
        unsafe {
            while let Some(node) = next {
                let Node { earlier, drop, .. } = node.read();
                drop(node);
                next = earlier;
            }
            drop(self.0.read());
        }
    }
}

impl Drop for Group {
    #[inline]
    fn drop(&mut self) {
        // AcqRel: every holder's use comes before the drop.
        if self.state().references.fetch_sub(1, AcqRel) == 1 {
            self.drop_parts();
        }
    }
}
