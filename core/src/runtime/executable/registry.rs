//! The executables, readers and code objects that the C API knows by number.

pub use super::source::{Origin, Source};
use super::{Executable, Image, Services, memory_of};
use crate::code_object::CodeObject;
use crate::runtime::memory::{GrowableArray, RangeMap};
use crate::runtime::system::{Agent, System};
use crate::sync::{Mutex, MutexGuard};
use crate::{Error, Result};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The most values of one kind.
const MAX_VALUES: usize = 1 << 16;

/// The serial number of a value, which comes round again after 2^31 others.
pub type Key = u32;

/// Values by their serial numbers, in as much memory as the most there have been at once.
pub struct Numbered<T>(RangeMap<(Key, T)>);

impl<T> Numbered<T> {
    pub fn insert(&mut self, value: T) -> Result<Key> {
        /// Counts on through shut-downs and forks, so that keys from before them are refused too.
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let mut keys = core::iter::repeat_with(|| NEXT.fetch_add(1, Relaxed) % (1 << 31));
        let key = keys.find(|&key| self.0.holding(key as usize).is_none());
        let key = key.filter(|_| self.0.len() < MAX_VALUES).ok_or(Error::TooManyExecutables)?;
        self.0.insert(key as usize..key as usize + 1, (key, value)).map(|_| key)
    }

    pub fn get(&mut self, key: Key) -> Option<&mut T> {
        self.0.get(self.0.holding(key as usize)).map(|(_, (_, value))| value)
    }

    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.0.remove(self.0.holding(key as usize)).map(|(_, (_, value))| value)
    }

    /// The values from key `first` on, oldest first.
    pub fn iter_from(&self, first: Key) -> impl Iterator<Item = &(Key, T)> {
        self.0.starting_in(first as usize..usize::MAX).map(|(_, entry)| entry)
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
        let origins = GrowableArray::new(memory_of(system));
        Self { executable: Executable::new(system), profile, rounding, is_frozen, origins }
    }

    pub fn loaded(&self, index: usize) -> Option<(&Image<'s>, &Origin)> {
        self.executable.images.get(index).zip(self.origins.get(index))
    }
}

/// What the lock guards. Services and executables are dropped after unlocking, because freeing
/// their memory can call the program.
pub struct Tables<'s> {
    pub services: Numbered<Services<'s>>,
    pub executables: Numbered<Entry<'s>>,
    pub readers: Numbered<Source>,
    pub code_objects: Numbered<Source>,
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
                visit(*key, image, origin);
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
            services: Numbered(RangeMap::new(memory)),
            executables: Numbered(RangeMap::new(memory)),
            readers: Numbered(RangeMap::new(memory)),
            code_objects: Numbered(RangeMap::new(memory)),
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
