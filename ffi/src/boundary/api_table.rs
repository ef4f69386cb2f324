//! The API table: how tools see and replace the program's calls.
//!
//! It has ROCr's layout. Until a tool attaches, it is empty and every call goes straight to its own
//! code, for the price of one test.

use crate::prelude::*;
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering};

pub use super::api_entries::Entry;
use super::api_entries::TABLE_LENGTHS;

pub const HSA_API_TABLE_MAJOR_VERSION: u32 = 3;
pub const HSA_API_TABLE_STEP_VERSION: u32 = 1;
pub const HSA_CORE_API_TABLE_MAJOR_VERSION: u32 = 2;
pub const HSA_CORE_API_TABLE_STEP_VERSION: u32 = 0;
pub const HSA_AMD_EXT_API_TABLE_MAJOR_VERSION: u32 = 2;
/// Newer than ROCm 7.2.
pub const HSA_AMD_EXT_API_TABLE_STEP_VERSION: u32 = 0x14;
pub const HSA_FINALIZER_API_TABLE_MAJOR_VERSION: u32 = 2;
pub const HSA_FINALIZER_API_TABLE_STEP_VERSION: u32 = 0;
pub const HSA_IMAGE_API_TABLE_MAJOR_VERSION: u32 = 2;
pub const HSA_IMAGE_API_TABLE_STEP_VERSION: u32 = 1;
pub const HSA_TOOLS_API_TABLE_MAJOR_VERSION: u32 = 1;
pub const HSA_TOOLS_API_TABLE_STEP_VERSION: u32 = 0;
pub const HSA_PC_SAMPLING_API_TABLE_MAJOR_VERSION: u32 = 1;
pub const HSA_PC_SAMPLING_API_TABLE_STEP_VERSION: u32 = 0;

c_text!(
    ApiTableVersion,
    "
/** The start of every API table. `minor_id` is the table's size in bytes. */
typedef struct ApiTableVersion {
    uint32_t major_id, minor_id, step_id, reserved;
} ApiTableVersion;"
);

c_text!(
    HsaApiTable,
    "
/** What a tool's `OnLoad` gets. An entry that it replaces takes effect for the program's calls. */
typedef struct HsaApiTable {
    ApiTableVersion version;
    CoreApiTable *core_;
    AmdExtTable *amd_ext_;
    FinalizerExtTable *finalizer_ext_;
    ImageExtTable *image_ext_;
    struct ToolsApiTable *tools_;
    PcSamplingExtTable *pc_sampling_ext_;
} HsaApiTable;"
);

/// The root table. Tools write to it, so Rust sees only words.
#[repr(C)]
pub struct HsaApiTable([AtomicUsize; VERSION_WORDS + 6]);

/// The words of an `ApiTableVersion`.
const VERSION_WORDS: usize = 16 / size_of::<usize>();

/// Where each table starts in [`CALLS`], and where the last ends.
const TABLE_STARTS: [usize; TABLE_LENGTHS.len() + 1] = {
    let mut starts = [0; _];
    let mut table = 0;
    while table < TABLE_LENGTHS.len() {
        starts[table + 1] = starts[table] + VERSION_WORDS + TABLE_LENGTHS[table];
        table += 1;
    }
    starts
};

static ROOT: HsaApiTable = HsaApiTable([const { AtomicUsize::new(0) }; _]);
/// The tables of calls, one after another, each after its version.
static CALLS: [AtomicUsize; TABLE_STARTS[TABLE_STARTS.len() - 1]] =
    [const { AtomicUsize::new(0) }; _];
/// Where tools put their callbacks for scratch-memory events. aqlite raises none.
static TOOL_EVENTS: [AtomicUsize; VERSION_WORDS + 6] = [const { AtomicUsize::new(0) }; _];
/// All ones while calls go through the table, and otherwise 0.
static IN_FORCE: AtomicUsize = AtomicUsize::new(0);

impl Entry {
    #[inline(always)]
    fn word(self) -> &'static AtomicUsize {
        let mut index = self as usize + VERSION_WORDS;
        for end in &TABLE_STARTS[1..] {
            if index >= *end {
                index += VERSION_WORDS;
            }
        }
        &CALLS[index]
    }

    /// The function that the table holds.
    #[inline(always)]
    pub fn get(self) -> *const c_void {
        ptr::with_exposed_provenance(self.word().load(Ordering::Relaxed))
    }
}

/// Whether a tool has been given the table.
#[inline(always)]
pub fn is_in_force() -> bool {
    // Acquire: pairs with `open`, after which the entries are filled.
    IN_FORCE.load(Ordering::Acquire) != 0
}

/// Routes calls through the table from now on, and returns it. The caller holds the life lock.
pub fn open() -> *mut HsaApiTable {
    if IN_FORCE.load(Ordering::Relaxed) == 0 {
        fill_entries();
        fill_root();
        IN_FORCE.store(usize::MAX, Ordering::Release);
    }
    ptr::from_ref(&ROOT).cast_mut()
}

/// Forgets what tools have replaced.
pub fn close() {
    IN_FORCE.store(0, Ordering::Relaxed);
}

/// Points every entry at its call's own code.
fn fill_entries() {
    const COUNT: usize = TABLE_STARTS[TABLE_LENGTHS.len()] - VERSION_WORDS * TABLE_LENGTHS.len();
    unsafe extern "C" {
        safe static __aqlite_own_calls: [i32; COUNT];
    }
    let tables = TABLE_STARTS.windows(2);
    let words = tables.flat_map(|table| CALLS.iter().take(table[1]).skip(table[0] + VERSION_WORDS));
    for (word, distance) in words.zip(&__aqlite_own_calls) {
        let address = ptr::from_ref(distance).addr().wrapping_add_signed(*distance as isize);
        word.store(address, Ordering::Relaxed);
    }
}

fn fill_root() {
    let calls = |table: usize| &CALLS[TABLE_STARTS[table]..TABLE_STARTS[table + 1]];
    TOOL_EVENTS.iter().for_each(|word| word.store(0, Ordering::Relaxed));
    let tables = [
        (calls(0), HSA_CORE_API_TABLE_MAJOR_VERSION, HSA_CORE_API_TABLE_STEP_VERSION),
        (calls(1), HSA_AMD_EXT_API_TABLE_MAJOR_VERSION, HSA_AMD_EXT_API_TABLE_STEP_VERSION),
        (calls(2), HSA_FINALIZER_API_TABLE_MAJOR_VERSION, HSA_FINALIZER_API_TABLE_STEP_VERSION),
        (calls(3), HSA_IMAGE_API_TABLE_MAJOR_VERSION, HSA_IMAGE_API_TABLE_STEP_VERSION),
        (&TOOL_EVENTS, HSA_TOOLS_API_TABLE_MAJOR_VERSION, HSA_TOOLS_API_TABLE_STEP_VERSION),
        (calls(4), HSA_PC_SAMPLING_API_TABLE_MAJOR_VERSION, HSA_PC_SAMPLING_API_TABLE_STEP_VERSION),
    ];
    set_version(&ROOT.0, HSA_API_TABLE_MAJOR_VERSION, HSA_API_TABLE_STEP_VERSION);
    for (pointer, (table, major, step)) in ROOT.0[VERSION_WORDS..].iter().zip(tables) {
        set_version(table, major, step);
        pointer.store(table.as_ptr().expose_provenance(), Ordering::Relaxed);
    }
}

/// Writes an `ApiTableVersion` over a table's first words.
fn set_version(table: &[AtomicUsize], major: u32, step: u32) {
    let version: [u32; 4] = [major, size_of_val(table) as u32, step, 0];
    let version: [usize; VERSION_WORDS] = zerocopy::transmute!(version);
    table.iter().zip(version).for_each(|(word, value)| word.store(value, Ordering::Relaxed));
}
