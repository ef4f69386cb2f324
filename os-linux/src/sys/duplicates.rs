//! The descriptors that streams' commands use.
//!
//! The program may close a descriptor as soon as a command has taken it, so commands use a
//! duplicate. All commands on one file share it. Closing any descriptor drops the process's record
//! locks on its file, so a duplicate stays open for as long as the file has one.

use super::files::{LinuxFiles, status_of};
use super::memory::errno;
use aqlite_core::runtime::os::Files;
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

fn identify(descriptor: i32) -> Option<Identity> {
    // SAFETY: the call takes no pointer.
    let (status, flags) =
        (status_of(descriptor)?, unsafe { libc::fcntl(descriptor, libc::F_GETFL) });
    Some(Identity { device: status.st_dev, inode: status.st_ino, flags })
}

/// Whether the file may have a record lock of this process. A query for the open file, unlike one
/// for the process, sees those; but it shows only one lock, and another's read lock may hide ours.
fn may_be_locked(descriptor: i32, process: i32) -> bool {
    // SAFETY: zero is a valid `flock64`, whose range is the whole file, and the call writes only that.
    let lock = unsafe {
        let mut lock: libc::flock64 = core::mem::zeroed();
        lock.l_type = libc::F_WRLCK as _;
        (libc::fcntl(descriptor, libc::F_OFD_GETLK, &raw mut lock) == 0).then_some(lock)
    };
    lock.is_some_and(|lock| {
        let covers_all = lock.l_type == libc::F_WRLCK as _ && (lock.l_start, lock.l_len) == (0, 0);
        lock.l_type != libc::F_UNLCK as _ && (lock.l_pid == process || !covers_all)
    })
}

/// A quarter of the descriptors that the process may have.
fn fair_share() -> usize {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes only `limit`, which stays 0 if it fails.
    unsafe { libc::getrlimit64(libc::RLIMIT_NOFILE, &mut limit) };
    usize::try_from(limit.rlim_cur / 4).unwrap_or(usize::MAX)
}

/// A descriptor for the same file that lasts until [`release`].
///
/// # Errors
/// [`Error::WouldBlock`] if there is none to spare, which without `is_urgent` is so once commands
/// have a quarter of the process's; [`Error::File`] if `original` is not open.
pub fn retain(original: i32, is_urgent: bool) -> Result<i32> {
    let identity = identify(original).ok_or(Error::File)?;
    let source = LinuxFiles.regular_size(original).is_none().then_some(original);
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
        // SAFETY: the call takes no pointer. The standard descriptors' numbers are left alone.
        match unsafe { libc::fcntl(original, libc::F_DUPFD_CLOEXEC, 3) } {
            ..0 if errno() == libc::EMFILE => Err(Error::WouldBlock),
            ..0 => Err(Error::File),
            descriptor => {
                let _ =
                    duplicates.push(Duplicate { descriptor, identity, original: source, users: 1 });
                Ok(descriptor)
            }
        }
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
            identify(descriptor)
                .is_some_and(|now| (now.device, now.inode) == (identity.device, identity.inode))
        };
        if users > 0 || !is_ours() {
            return users > 0;
        }
        let stays = may_be_locked(descriptor, process);
        if !stays {
            // SAFETY: the descriptor is the table's, and no command uses it.
            unsafe { libc::close(descriptor) };
        }
        stays
    });
}
