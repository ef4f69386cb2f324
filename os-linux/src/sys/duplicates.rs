//! The descriptors that streams' commands use.
//!
//! The program may close a descriptor as soon as a command has taken it, so commands use a
//! duplicate. All commands on one file share it. Closing any descriptor drops the process's record
//! locks on its file, so a duplicate stays open for as long as the file has one.

use super::{Descriptor, zeroed};
use aqlite_core::runtime::os::PLATFORM;
use aqlite_core::sync::poll_until;
use aqlite_core::{Error, Result};
use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicI32, Ordering::*};

/// The most files that the commands of all streams have at once.
const MAX_FILES: usize = 1024;

/// Descriptors with the same identity can stand for each other.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    device: u64,
    inode: u64,
    flags: i32,
}

struct Duplicate {
    descriptor: i32,
    identity: Identity,
    /// What it was made from, unless the file is regular: each opening of a device may differ.
    original: Option<i32>,
    users: u32,
}

type Duplicates = heapless::Vec<Duplicate, MAX_FILES>;

/// The duplicates belong to the process, as the locks do.
struct Table {
    /// The id of the process that has the lock. After a fork, the parent's counts as none.
    holder: AtomicI32,
    duplicates: UnsafeCell<(i32, Duplicates)>,
}

// SAFETY: `with_duplicates` lets one thread at a time reach the cell.
unsafe impl Sync for Table {}

static TABLE: Table =
    Table { holder: AtomicI32::new(0), duplicates: UnsafeCell::new((0, Duplicates::new())) };

fn with_duplicates<R>(action: impl FnOnce(&mut Duplicates) -> R) -> R {
    let process = super::host::process_id() as i32;
    // Acquire, and release below: each holder sees what the one before it left.
    poll_until(PLATFORM, || TABLE.holder.swap(process, Acquire) != process);
    // SAFETY: this thread has the lock.
    let (owner, duplicates) = unsafe { &mut *TABLE.duplicates.get() };
    if core::mem::replace(owner, process) != process {
        duplicates.clear();
    }
    let result = action(duplicates);
    TABLE.holder.store(0, Release);
    result
}

fn identify(file: &Descriptor) -> Option<Identity> {
    let (status, flags) = (file.status().ok()?, file.flags().ok()?);
    Some(Identity { device: status.st_dev, inode: status.st_ino, flags })
}

/// Whether the file may have a record lock of this process. A query for the open file, unlike one
/// for the process, sees those; but it shows only one lock, and another's read lock may hide ours.
fn may_be_locked(descriptor: i32, process: i32) -> bool {
    // A range of no length is the whole file.
    let mut lock: libc::flock64 = zeroed();
    lock.l_type = libc::F_WRLCK as _;
    // SAFETY: the call writes only the structure.
    let is_known = unsafe { libc::fcntl(descriptor, libc::F_OFD_GETLK, &raw mut lock) } == 0;
    let covers_all = lock.l_type == libc::F_WRLCK as _ && (lock.l_start, lock.l_len) == (0, 0);
    is_known && lock.l_type != libc::F_UNLCK as _ && (lock.l_pid == process || !covers_all)
}

/// A quarter of the descriptors that the process may have.
fn fair_share() -> usize {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes only `limit`, which stays 0 if it fails.
    unsafe { libc::getrlimit64(libc::RLIMIT_NOFILE, &mut limit) };
    usize::try_from(limit.rlim_cur / 4).unwrap_or(usize::MAX)
}

/// As [`Files::retain`](aqlite_core::runtime::os::Files::retain). Only urgent commands get more than
/// a [`fair_share`].
pub fn retain(original: &Descriptor, is_urgent: bool) -> Result<i32> {
    let identity = identify(original).ok_or(Error::File)?;
    let source = original.regular_size().is_none().then_some(original.number());
    with_duplicates(|duplicates| {
        close_unused(duplicates);
        let is_same = |it: &&mut Duplicate| it.identity == identity && it.original == source;
        if let Some(duplicate) = duplicates.iter_mut().find(is_same) {
            duplicate.users += 1;
            return Ok(duplicate.descriptor);
        }
        if duplicates.is_full() || (!is_urgent && duplicates.len() >= fair_share()) {
            return Err(Error::WouldBlock);
        }
        // The standard descriptors' numbers are left alone.
        let refusal = |errno| if errno == libc::EMFILE { Error::WouldBlock } else { Error::File };
        let descriptor = original.duplicate(3).map_err(refusal)?.keep();
        // There is room.
        _ = duplicates.push(Duplicate { descriptor, identity, original: source, users: 1 });
        Ok(descriptor)
    })
}

/// Ends one [`retain`] or, with `None`, only closes the duplicates whose locks have gone.
pub fn release(descriptor: Option<i32>) {
    with_duplicates(|duplicates| {
        if let Some(duplicate) = duplicates.iter_mut().find(|it| Some(it.descriptor) == descriptor)
        {
            duplicate.users -= 1;
        }
        close_unused(duplicates);
    });
}

fn close_unused(duplicates: &mut Duplicates) {
    let process = TABLE.holder.load(Relaxed);
    duplicates.retain(|&Duplicate { descriptor, identity, users, .. }| {
        // The program may have closed an unused duplicate, and the number may be another file's.
        let is_ours = || {
            identify(&Descriptor::borrowed(descriptor))
                .is_some_and(|now| (now.device, now.inode) == (identity.device, identity.inode))
        };
        if users > 0 || !is_ours() {
            return users > 0;
        }
        let stays = may_be_locked(descriptor, process);
        if !stays {
            drop(Descriptor::new(descriptor));
        }
        stays
    });
}
