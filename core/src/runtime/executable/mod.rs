//! Executables: AMDGPU code objects loaded into agents' memory, with their symbols.
//!
//! An executable keeps nothing of the files it was given. Its tables grow with what is loaded.
//!
//! ```no_run
//! use aqlite_os_linux::executable::{Executable, HiddenArguments};
//! use aqlite_os_linux::system::{Agent, System};
//! use aqlite_os_linux::{Grid, Result};
//!
//! /// `kernarg` is memory from a kernarg pool that starts with the kernel's explicit arguments.
//! fn prepare(system: &System, gpu: &Agent, file: &[u8], kernarg: &mut [u8]) -> Result<()> {
//!     let mut executable = Executable::new(system);
//!     executable.load(gpu, file)?;
//!     let kernel = executable.kernel(gpu, "vector_add.kd")?;
//!     let packet = kernel.dispatch(Grid::new_1d(1024, 64), kernarg, &HiddenArguments::default())?;
//!     // Submit `packet`, and keep `executable` until it has completed.
//!     Ok(())
//! }
//! ```

mod image;
mod region;
/// For the C library alone, and outside the compatibility promise.
#[doc(hidden)]
#[allow(clippy::missing_errors_doc)]
pub mod registry;
mod services;
#[allow(clippy::missing_errors_doc, reason = "only the registry shows it")]
mod source;

pub use crate::code_object::printf::Stream;
pub use crate::code_object::{HiddenArguments, KernargLayout, KernelDescriptor, KernelKind};
pub use crate::runtime::catalogue::{Kernel, KernelName, MAX_SYMBOLS};
pub use image::Image;
pub use services::{ServiceOptions, Services};

use crate::abi::KernelObject;
use crate::code_object::{self, CodeObject};
use crate::runtime::catalogue::{Catalogue, Directory};
use crate::runtime::memory::{GrowableArray, Memory};
use crate::runtime::system::{Agent, System};
use crate::{Error, Result};

/// The scope of symbols that all agents share. An agent's scope is its index.
const PROGRAM: u32 = u32::MAX;

/// Code objects for any number of agents, and the variables that the program has defined for them.
///
/// Dropping it frees the code and its variables, so no dispatch may still use them.
pub struct Executable<'s> {
    system: &'s System,
    images: GrowableArray<Image<'s>>,
    symbols: Directory<Record>,
}

#[derive(Clone, Copy)]
struct Record {
    address: u64,
    size: u64,
    align: u64,
    is_constant: bool,
    /// The position of its image, and its position in that image's catalogue.
    kernel: Option<(u32, u32)>,
}

/// A kernel or a variable of an [`Executable`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Symbol<'e> {
    /// The number that [`Executable::symbol_at`] takes.
    pub index: usize,
    /// The name. A kernel's ends in `.kd`.
    pub name: &'e [u8],
    /// The [`Agent::index`] of its agent, or `None` if all agents share it.
    pub agent: Option<u8>,
    /// Where it is in the agent's memory.
    pub address: u64,
    /// Its size in bytes; 0 if the program defined it.
    pub size: u64,
    /// An alignment that it is sure to have.
    pub align: u64,
    /// Whether kernels only read it.
    pub is_constant: bool,
    /// Its descriptor, if it is a kernel.
    pub descriptor: Option<&'e KernelDescriptor>,
}

impl<'s> Executable<'s> {
    /// An executable with nothing in it.
    pub fn new(system: &'s System) -> Self {
        let memory = memory_of(system);
        Self { system, images: GrowableArray::new(memory), symbols: Directory::new(memory) }
    }

    /// Gives the address of a variable that code objects use without defining it: for one agent,
    /// or for all. Call it before loading them.
    ///
    /// # Errors
    /// [`Error::DuplicateSymbol`] if the name is taken; [`Error::TooManySymbols`] past [`MAX_SYMBOLS`].
    pub fn define(
        &mut self,
        agent: Option<&Agent>,
        name: impl AsRef<[u8]>,
        address: u64,
        is_constant: bool,
    ) -> Result<()> {
        let record = Record { address, size: 0, align: 1, is_constant, kernel: None };
        self.symbols.insert(scope_of(agent), name.as_ref(), record)
    }

    /// Loads the code object in `file` for `agent`, and returns when its kernels can be dispatched.
    /// The file may be a Clang offload bundle that holds one for the agent.
    ///
    /// Its undefined variables are looked up among the agent's symbols, then the shared ones.
    /// After an error the executable is as it was.
    ///
    /// # Errors
    /// Those of [`Agent::parse`] and [`Agent::accepts`]; [`Error::UndefinedSymbol`],
    /// [`Error::DuplicateSymbol`], a malformed segment or relocation, or [`Error::OutOfMemory`].
    pub fn load(&mut self, agent: &'s Agent, file: &[u8]) -> Result<&Image<'s>> {
        let object = agent.parse(file)?;
        let image =
            Image::load(self.system, agent, &object, &mut |name| self.resolve(agent, name))?;
        self.add(&mut Some(image), &object)?;
        Ok(&self.images[self.images.len() - 1])
    }

    /// The loaded code objects, oldest first.
    pub fn images(&self) -> &[Image<'s>] {
        &self.images
    }

    /// An agent's symbol, or with `None` one that all agents share.
    pub fn symbol(&self, agent: Option<&Agent>, name: impl AsRef<[u8]>) -> Option<Symbol<'_>> {
        self.symbol_at(self.symbols.position(scope_of(agent), name.as_ref())?)
    }

    /// The symbol with this [`Symbol::index`].
    pub fn symbol_at(&self, index: usize) -> Option<Symbol<'_>> {
        let (scope, name, record) = self.symbols.get(index)?;
        let Record { address, size, align, is_constant, .. } = *record;
        let kernel = self.kernel_of(record).and_then(|(catalogue, at)| catalogue.kernel(at));
        let (agent, descriptor) = (u8::try_from(scope).ok(), kernel.map(|it| &it.descriptor));
        Some(Symbol { index, name, agent, address, size, align, is_constant, descriptor })
    }

    /// Every symbol, oldest first.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        (0..).map_while(|index| self.symbol_at(index))
    }

    /// The kernel whose descriptor is called `name`, such as `vector_add.kd`.
    ///
    /// # Errors
    /// [`Error::UnknownSymbol`], or [`Error::MalformedMetadata`] if its code object does not
    /// describe its arguments or gets them wrong.
    pub fn kernel(&self, agent: &Agent, name: impl AsRef<[u8]>) -> Result<Kernel<'_>> {
        self.kernel_at(self.symbol(Some(agent), name).ok_or(Error::UnknownSymbol)?.index)
    }

    /// The same by [`Symbol::index`].
    ///
    /// # Errors
    /// As for [`Executable::kernel`].
    pub fn kernel_at(&self, index: usize) -> Result<Kernel<'_>> {
        let (_, _, symbol) = self.symbols.get(index).ok_or(Error::UnknownSymbol)?;
        let (catalogue, position) = self.kernel_of(symbol).ok_or(Error::UnknownSymbol)?;
        Kernel::new(catalogue, position)
    }

    fn kernel_of(&self, record: &Record) -> Option<(&Catalogue, u32)> {
        let (image, position) = record.kernel?;
        Some((self.images.get(image as usize)?.catalogue.first()?, position))
    }

    fn resolve(&self, agent: &Agent, name: &[u8]) -> Option<u64> {
        let symbol = self.symbol(Some(agent), name).or_else(|| self.symbol(None, name));
        Some(symbol?.address)
    }

    /// Takes `image` and lists its symbols, or leaves both the image and the executable alone.
    fn add(&mut self, image: &mut Option<Image<'s>>, object: &CodeObject<'_>) -> Result<()> {
        self.images.reserve(1)?;
        let (symbols, loaded) = (self.symbols.len(), image.as_mut().ok_or(Error::InvalidArgument)?);
        let listed = self.list(loaded, object).and_then(|catalogue| loaded.keep(catalogue));
        listed.inspect_err(|_| self.symbols.truncate(symbols))?;
        image.take().map_or(Ok(()), |image| self.images.push(image))
    }

    fn list(&mut self, image: &Image<'s>, object: &CodeObject<'_>) -> Result<Catalogue> {
        let (scope, number) = (scope_of(Some(image.agent())), self.images.len() as u32);
        let census = object.census();
        let mut catalogue = Catalogue::new(memory_of(self.system), census)?;
        #[cfg(feature = "probe")]
        let recorder = self.system.runtime().parts.probe.recorder.as_ref();
        self.symbols.reserve(census.symbols, census.name_bytes)?;
        for symbol in object.symbols() {
            let address = image.base() + symbol.offset;
            let name = symbol.name.strip_suffix(b".kd").unwrap_or(symbol.name);
            let kernel = symbol.kernel.map(|it| catalogue.add(address, name, it)).transpose()?;
            let code_object::Symbol { size, align, is_constant, .. } = symbol;
            let kernel = kernel.map(|position| (number, position));
            let record = Record { address, size, align, is_constant, kernel };
            self.symbols.insert(scope, symbol.name, record)?;
            #[cfg(feature = "probe")]
            if let Some((recorder, kernel)) = recorder.zip(symbol.kernel) {
                recorder.name(address, address.wrapping_add_signed(kernel.entry_offset), name);
            }
        }
        #[cfg(feature = "probe")]
        recorder.inspect(|recorder| recorder.code_object(image.base(), object.bytes()));
        object.for_each_kernel(&mut |metadata| {
            let kernel = self.symbols.find(scope, metadata.symbol).and_then(|it| it.kernel);
            if let Some((_, position)) = kernel.filter(|&(image, _)| image == number) {
                catalogue.describe(position, &metadata);
            }
            Ok(())
        })?;
        catalogue.add_formats(object).map(|()| catalogue)
    }
}

impl System {
    /// The name of the kernel at `object`, without `.kd`, if an executable has loaded one there.
    pub fn kernel_name(&self, object: KernelObject) -> Option<KernelName> {
        KernelName::of(self.allocations(), object)
    }
}

fn scope_of(agent: Option<&Agent>) -> u32 {
    agent.map_or(PROGRAM, |agent| agent.index().into())
}

fn memory_of(system: &System) -> &'static dyn Memory {
    system.runtime().config().memory
}
