//! Weakens one ordering of the core, to show that some model depends on it.
//!
//! A site is `FILE:LINE:COLUMN:HALF`, where the half is `acquire`, `release` or `fence`.
//! `AQLITE_WEAKEN=SITE` drops that half there. `AQLITE_LIST_SITES=PATH` appends a line `SITE MODEL`
//! for each site that a model reaches.

use core::panic::Location;
use core::sync::atomic::Ordering::{self, *};
use std::cell::RefCell;
use std::collections::HashSet;
use std::io::Write;
use std::sync::LazyLock;

static WEAKEN: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("AQLITE_WEAKEN").ok());
static LIST: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("AQLITE_LIST_SITES").ok());

thread_local! {
    static LISTED: RefCell<HashSet<String>> = RefCell::default();
}

/// The ordering to use in place of `order` at the caller's site.
#[track_caller]
pub fn weakened(order: Ordering) -> Ordering {
    if order == Relaxed || (WEAKEN.is_none() && LIST.is_none()) {
        return order;
    }
    let location = Location::caller();
    let Some((_, file)) = location.file().split_once("core/src/") else {
        return order;
    };
    let halves: &[(&str, Ordering)] = match order {
        Acquire => &[("acquire", Relaxed)],
        Release => &[("release", Relaxed)],
        AcqRel => &[("acquire", Release), ("release", Acquire)],
        _ => &[("fence", Relaxed)],
    };
    for &(half, rest) in halves {
        let site = format!("{file}:{}:{}:{half}", location.line(), location.column());
        if WEAKEN.as_ref() == Some(&site) {
            return rest;
        }
        list(site);
    }
    order
}

fn list(site: String) {
    let Some(path) = &*LIST else { return };
    let model = std::thread::current();
    let line = format!("{site} {}\n", model.name().unwrap_or_default());
    if LISTED.with_borrow_mut(|listed| listed.insert(site)) {
        let file = std::fs::File::options()
            .create(true)
            .append(true)
            .open(path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .expect("the list of sites is writable");
    }
}
