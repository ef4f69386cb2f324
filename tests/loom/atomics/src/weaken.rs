//! Weakens one ordering of the core, to show that some model depends on it.
//!
//! A site is `FILE:LINE:COLUMN:HALF`, where the half is `acquire`, `release` or `fence`.
//! `AQLITE_WEAKEN=SITE` drops that half there. `AQLITE_LIST_SITES=PATH` appends a line `SITE MODEL`
//! for each site that a model reaches.

use core::panic::Location;
use core::sync::atomic::Ordering::{self, *};
use std::cell::RefCell;
use std::io::Write;
use std::sync::LazyLock;

static WEAKEN: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("AQLITE_WEAKEN").ok());
static LIST: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("AQLITE_LIST_SITES").ok());

type Call = (&'static Location<'static>, Ordering);

thread_local! {
    /// What has been decided for each call. A short list is searched faster than it is hashed.
    static DECIDED: RefCell<Vec<(Call, Ordering)>> = RefCell::default();
}

/// The ordering to use in place of `order` at the caller's site.
#[track_caller]
pub fn weakened(order: Ordering) -> Ordering {
    if order == Relaxed || (WEAKEN.is_none() && LIST.is_none()) {
        return order;
    }
    let location = Location::caller();
    DECIDED.with_borrow_mut(|decided| {
        let is_this = |call: &Call| core::ptr::eq(call.0, location) && call.1 == order;
        match decided.iter().find(|(call, _)| is_this(call)) {
            Some(&(_, used)) => used,
            None => decided.push_mut(((location, order), decide(location, order))).1,
        }
    })
}

fn decide(location: &Location<'_>, order: Ordering) -> Ordering {
    let Some((_, file)) = location.file().rsplit_once("core/src/") else {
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
        list(&site);
    }
    order
}

fn list(site: &str) {
    let Some(path) = &*LIST else { return };
    let line = format!("{site} {}\n", std::thread::current().name().unwrap_or_default());
    let file = std::fs::File::options().create(true).append(true).open(path);
    file.and_then(|mut file| file.write_all(line.as_bytes()))
        .expect("the list of sites is writable");
}
