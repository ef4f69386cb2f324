//! The lock-free parts of an OS adapter: slabs and inline closures.
//! They start no thread and map no memory. Where a type says so, zeroed memory is a valid value,
//! so capacity that is not used is never touched.

mod bitset;
mod cache_line;
mod call_counts;
mod in_flight;
mod inline;
mod slab;

pub use bitset::BitSet;
pub use cache_line::CacheLine;
pub use call_counts::CallCounts;
pub use in_flight::{InFlight, InFlightGuard};
pub use inline::{CallOnce, Inline, InlineBytes, MAX_CLOSURE_BYTES};
pub use slab::{Item, Key, Ref, Slab, SlotState, SlotValue, Unique, Vacant};
