//! Lock-free parts that are private to the core, each alone, since in a larger model one part's
//! fences can hide the lack of another's. Their source is included here a second time.
#![allow(dead_code)]

#[path = "../../../../core/src/sync/combining.rs"]
mod combining;
#[path = "../../../../core/src/runtime/cpu/scheduler/pool.rs"]
mod pool;
#[path = "../../../../core/src/runtime/cpu/scheduler/set.rs"]
mod set;
#[path = "../../../../core/src/runtime/cpu/scheduler/table.rs"]
mod table;

mod claims;
mod members;
mod notes;
mod sleep;
