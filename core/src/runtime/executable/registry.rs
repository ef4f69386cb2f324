//! The executables, readers and code objects that the C API knows by number.

pub use super::source::{Origin, Source};
use super::{Executable, Image, Services, memory_of};
use crate::code_object::CodeObject;
use crate::runtime::memory::{GrowableArray, Memory};
use crate::runtime::system::{Agent, System};
use crate::sync::{Mutex, MutexGuard};
use crate::{Error, Result};
use core::sync::atomic::{AtomicU16, Ordering::Relaxed};

/// Counts on through shut-downs and forks, so that keys from before them are refused too.
static GENERATION: AtomicU16 = AtomicU16::new(0);

/// Names what is in a slot. A stale one is recognised unless its slot is reused a multiple of
/// 65,536 insertions later.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub index: u16,
    pub generation: u16,
}

/// Up to 65,536 values, in as much memory as the most there have been at once.
pub struct Slots<T> {
    slots: GrowableArray<Slot<T>>,
    free: Option<u16>,
}

enum Slot<T> {
    Taken(u16, T),
    /// With the next free slot.
    Free(Option<u16>),
}

impl<T> Slots<T> {
    const fn new(memory: &'static dyn Memory) -> Self {
        Self { slots: GrowableArray::new(memory), free: None }
    }

    pub fn insert(&mut self, value: T) -> Result<Key> {
        let index = match self.free {
            Some(index) => index,
            None => {
                let index =
                    u16::try_from(self.slots.len()).map_err(|_| Error::TooManyExecutables)?;
                self.slots.push(Slot::Free(None)).map(|()| index)?
            }
        };
        let generation = GENERATION.fetch_add(1, Relaxed);
        let slot = &mut self.slots[usize::from(index)];
        if let Slot::Free(next) = core::mem::replace(slot, Slot::Taken(generation, value)) {
            self.free = next;
        }
        Ok(Key { index, generation })
    }

    pub fn get(&mut self, key: Key) -> Option<&mut T> {
        match self.slots.get_mut(usize::from(key.index))? {
            Slot::Taken(generation, value) if *generation == key.generation => Some(value),
            _ => None,
        }
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        let free = Slot::Free(self.free.replace(key.index));
        match core::mem::replace(&mut self.slots[usize::from(key.index)], free) {
            Slot::Taken(_, value) => Some(value),
            Slot::Free(_) => None,
        }
    }

    /// The values from slot `first` on.
    pub fn iter_from(&self, first: usize) -> impl Iterator<Item = (Key, &T)> {
        self.slots.iter().enumerate().skip(first).filter_map(|(index, slot)| match slot {
            Slot::Taken(generation, value) => {
                Some((Key { index: index as u16, generation: *generation }, value))
            }
            Slot::Free(_) => None,
        })
    }
}

/// An executable with the state that HSA adds to it.
pub struct Entry<'s> {
    pub executable: Executable<'s>,
    pub profile: u32,
    pub rounding: u32,
    pub is_frozen: bool,
    /// One for each image.
    origins: GrowableArray<Origin>,
}

impl<'s> Entry<'s> {
    pub fn new(system: &'s System, profile: u32, rounding: u32, is_frozen: bool) -> Self {
        Self {
            executable: Executable::new(system),
            profile,
            rounding,
            is_frozen,
            origins: GrowableArray::new(memory_of(system)),
        }
    }

    pub fn loaded(&self, index: usize) -> Option<(&Image<'s>, &Origin)> {
        self.executable.images.get(index).zip(self.origins.get(index))
    }
}

/// What the lock guards. Services and executables are dropped after unlocking, because freeing
/// their memory can call the program.
pub struct Tables<'s> {
    pub services: Slots<Services<'s>>,
    pub executables: Slots<Entry<'s>>,
    pub readers: Slots<Source>,
    pub code_objects: Slots<Source>,
}

impl<'s> Tables<'s> {
    pub fn entry(&mut self, key: Key) -> Result<&mut Entry<'s>> {
        self.executables.get(key).ok_or(Error::InvalidExecutable)
    }

    pub fn unfrozen(&mut self, key: Key) -> Result<&mut Entry<'s>> {
        let entry = self.entry(key)?;
        if entry.is_frozen { Err(Error::FrozenExecutable) } else { Ok(entry) }
    }

    /// Every loaded code object of every executable.
    pub fn for_each_loaded(&self, visit: &mut dyn FnMut(Key, &Image<'s>, &Origin)) {
        for (key, entry) in self.executables.iter_from(0) {
            for (image, origin) in entry.executable.images.iter().zip(entry.origins.iter()) {
                visit(key, image, origin);
            }
        }
    }
}

pub struct Registry<'s> {
    system: &'s System,
    tables: Mutex<Tables<'s>>,
}

impl<'s> Registry<'s> {
    pub fn new(system: &'s System) -> Self {
        let memory = memory_of(system);
        let tables = Tables {
            services: Slots::new(memory),
            executables: Slots::new(memory),
            readers: Slots::new(memory),
            code_objects: Slots::new(memory),
        };
        Self { system, tables: Mutex::new(tables) }
    }

    pub fn system(&self) -> &'s System {
        self.system
    }

    pub fn lock(&self) -> MutexGuard<'_, Tables<'s>> {
        self.tables.lock(self.system.platform())
    }

    /// Loads a code object and returns its position in the executable. No lock is held while it
    /// waits for the device.
    pub fn load(
        &self,
        key: Key,
        agent: &'s Agent,
        object: &CodeObject<'_>,
        origin: Origin,
    ) -> Result<usize> {
        let external =
            &mut |name: &[u8]| self.lock().entry(key).ok()?.executable.resolve(agent, name);
        // Declared before the guard, so that an image that is refused is freed after unlocking.
        let mut image = Some(Image::load(self.system, agent, object, external)?);
        let mut tables = self.lock();
        let entry = tables.unfrozen(key)?;
        entry.origins.reserve(1)?;
        entry.executable.add(&mut image, object)?;
        entry.origins.push(origin)?;
        Ok(entry.origins.len() - 1)
    }
}
