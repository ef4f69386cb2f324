//! GPU code that ships with the library. `generate`, beside this file, builds `bin/` from the
//! sources, so that users need no compiler for it. It has never run on a GPU.

use super::{Chip, Family};
use crate::abi::Grid;
use crate::transfer::Transfer;
use zerocopy::{FromBytes, Immutable, IntoBytes};

macro_rules! image {
    ($name:literal, $chip:expr, $($family:ident $target:literal),* $(; $other:expr)?) => {
        match $chip.family() {
            $(Family::$family => &include_bytes!(concat!("bin/", $name, ".", $target))[..],)*
            $(_ => $other,)?
        }
    };
    ($name:literal, $chip:expr) => {
        image!($name, $chip, Gfx9 "gfx9-generic", Gfx908 "gfx908", Gfx90a "gfx90a", Gfx94 "gfx942",
            Gfx101 "gfx10-1-generic", Gfx103 "gfx10-3-generic", Gfx11 "gfx11-generic",
            Gfx12 "gfx12-generic")
    };
}

/// A kernel that needs no relocation.
#[derive(Clone, Copy, Debug)]
pub struct BuiltinKernel {
    image: &'static [u8],
}

impl BuiltinKernel {
    /// The descriptor and the code. Copy them to executable memory aligned to 256, with mapped
    /// memory for 1 KiB after them, since instructions are fetched ahead. The address of the copy is
    /// the kernel object.
    pub const fn image(self) -> &'static [u8] {
        self.image
    }

    /// The bytes of group memory for a workgroup, and of private memory for a work-item.
    pub fn segment_sizes(self) -> [u32; 2] {
        <[u32; 2]>::read_from_prefix(self.image).map_or([0; 2], |(sizes, _)| sizes)
    }
}

/// The arguments of [`Chip::vector_add`]: `sum[i] = a[i] + b[i]` for 32-bit integers.
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
#[repr(C)]
pub struct VectorAddArguments {
    /// The address of the result.
    pub sum: u64,
    /// The address of the first operand.
    pub a: u64,
    /// The address of the second.
    pub b: u64,
}

impl VectorAddArguments {
    /// The workgroup size that the kernel is built for.
    pub const WORKGROUP: u16 = 64;
}

/// The arguments of [`Chip::exercise`].
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
#[repr(C)]
pub struct ExerciseArguments {
    /// The address of three words for each work-item `i`, in three arrays: the `i`th word at
    /// `unaligned`, `WORKGROUP - i` from group memory, and `i + 1` from private memory.
    pub results: u64,
    /// An address that need not be aligned.
    pub unaligned: u64,
    /// 1 to have the kernel trap instead.
    pub traps: u64,
}

impl ExerciseArguments {
    /// The size of the kernel's one workgroup.
    pub const WORKGROUP: u16 = 64;
}

/// The arguments of [`Chip::blit`].
#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
pub struct BlitArguments {
    /// Each side's address, row pitch and slice pitch. A fill has a source of 0.
    sides: [[u64; 3]; 2],
    width: u64,
    pattern: u32,
}

impl BlitArguments {
    /// The most bytes of one dispatch, which keeps each side of its grid within 32 bits.
    pub const MAX_BYTES: u64 = u32::MAX as u64 & !0xFFF;

    /// The arguments and the grid for a copy, or for a fill with a
    /// [word pattern](Transfer::word_pattern), of up to [`Self::MAX_BYTES`].
    pub fn new(transfer: &Transfer) -> (Self, Grid) {
        const WORKGROUP: u16 = 256;
        const BYTES_PER_ITEM: u64 = 16;
        let [width, rows, slices] = transfer.size();
        let sides = [transfer.destination(), transfer.source()]
            .map(|side| [side.address, side.row_pitch, side.slice_pitch]);
        let grid = [width.div_ceil(BYTES_PER_ITEM), rows, slices].map(|items| items as u32);
        let pattern = transfer.word_pattern().unwrap_or(0);
        (Self { sides, width, pattern }, Grid::new_3d(grid, [WORKGROUP, 1, 1]))
    }
}

impl Chip {
    /// The handler to which the driver passes a wave's traps and exceptions. It reports the
    /// cause and halts the wave. Place it like a [`BuiltinKernel::image`].
    pub fn trap_handler(self) -> &'static [u8] {
        image!("trap_handler", self)
    }

    /// Whether the trap handler records PC samples. Its data is then two addresses, each 0 or that
    /// of a page-aligned `SampleBlock`: for host traps, and for stochastic samples.
    pub fn records_samples(self) -> bool {
        matches!(self.family(), Family::Gfx90a | Family::Gfx94 | Family::Gfx12)
    }

    /// The kernel that copies and fills. It takes [`BlitArguments`].
    pub fn blit(self) -> BuiltinKernel {
        BuiltinKernel { image: image!("blit", self) }
    }

    /// The self-test's kernel for memory and traps. It takes [`ExerciseArguments`].
    pub fn exercise(self) -> BuiltinKernel {
        BuiltinKernel { image: image!("exercise", self) }
    }

    /// The self-test's kernel for arithmetic. It takes [`VectorAddArguments`].
    pub fn vector_add(self) -> BuiltinKernel {
        BuiltinKernel { image: image!("vector_add", self) }
    }

    /// On chips whose grid-wide sync is a hardware barrier, the one-item kernel that must run
    /// before each cooperative launch. Its argument is a `u32`: the launch's workgroups, less one.
    pub fn barrier_init(self) -> Option<BuiltinKernel> {
        let image = image!("barrier_init", self, Gfx9 "gfx9-generic", Gfx908 "gfx908",
            Gfx90a "gfx90a", Gfx101 "gfx10-1-generic", Gfx103 "gfx10-3-generic"; return None);
        Some(BuiltinKernel { image })
    }
}
