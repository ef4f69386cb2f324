//! Host memory that processes share.

use crate::*;
use aqlite_os_linux::os::IpcSignalHandle;
use aqlite_os_linux::system::{GRANULE, IpcHandle, PoolKind, System, SystemConfig};
use std::os::fd::{AsRawFd, FromRawFd};

fn start() -> System {
    System::new(&SystemConfig::new()).unwrap()
}

#[test]
fn another_process_attaches_memory_and_answers_in_it() {
    const HANDLE: &str = "AQLITE_TEST_MEMORY";
    let system = start();
    let Some(mut command) = aqlite_tests::process::rerun() else {
        let words =
            Vec::from_iter(std::env::var(HANDLE).unwrap().split(' ').map(|it| it.parse().unwrap()));
        let memory =
            system.attach_memory(&IpcHandle::from_words(words.try_into().unwrap())).unwrap();
        return memory[0].store(memory[2000].load(Relaxed) + 1, Relaxed);
    };
    let memory = system.ipc_memory(8004).unwrap();
    memory[2000].store(41, Relaxed);
    let words = memory.handle().to_words().map(|word| word.to_string()).join(" ");
    aqlite_tests::c::succeed(command.env(HANDLE, words));
    assert_eq!(memory[0].load(Relaxed), 42);
}

#[test]
fn an_allocation_is_shared_in_place_and_its_successor_is_not() {
    let (owner, guest) = (start(), start());
    let allocate = || owner.allocate(owner.host_pool(PoolKind::Fine).unwrap(), GRANULE + 4, false);
    let (neighbour, address) = (allocate().unwrap(), allocate().unwrap());
    // SAFETY: the allocation has this word, and lives while it is used.
    let last_word = |address: usize| unsafe { &*((address + GRANULE) as *const AtomicU32) };
    [neighbour, address].into_iter().for_each(|it| last_word(it).store(7, Relaxed));
    // SAFETY: nothing writes the allocation.
    let share = || unsafe { owner.share_with_processes(address) }.unwrap();
    let handles = std::thread::scope(|scope| {
        [scope.spawn(share), scope.spawn(share)].map(|it| it.join().unwrap())
    });
    assert_eq!(handles[0], handles[1]);
    let attached = guest.attach_memory(&handles[0]).unwrap();
    assert_eq!(attached[GRANULE / 4].swap(8, Relaxed), 7);
    assert_eq!([neighbour, address].map(|it| last_word(it).load(Relaxed)), [7, 8]);

    // SAFETY: attached memory is refused.
    assert_eq!(unsafe { guest.free(attached.as_ptr().addr()) }, Err(Error::InvalidAllocation));
    // SAFETY: the owner has finished with the allocation.
    unsafe { owner.free(address) }.unwrap();
    assert_eq!(guest.attach_memory(&handles[0]).err(), Some(Error::StaleHandle));
    assert_eq!(allocate(), Ok(address));
    assert_eq!((last_word(address).swap(9, Relaxed), attached[GRANULE / 4].load(Relaxed)), (0, 8));
}

#[test]
fn a_made_up_or_stale_handle_is_an_error() {
    let (owner, guest) = (start(), start());
    let (memory, signal) = (owner.ipc_memory(1).unwrap(), owner.runtime().ipc_signal(0).unwrap());
    let words = memory.handle().to_words();
    let attach = |words| guest.attach_memory(&IpcHandle::from_words(words)).map(drop);
    // The second word is the process, which stays this one.
    for word in [0, 2, 3, 4, 5, 6] {
        let mut changed = words;
        changed[word] ^= 1 << 20;
        assert_eq!(attach(changed), Err(Error::StaleHandle), "word {word}");
    }
    assert_eq!(attach(signal.ipc_handle().unwrap().0), Err(Error::StaleHandle));
    assert_eq!(
        guest.runtime().attach_signal(&IpcSignalHandle(words)).err(),
        Some(Error::StaleHandle)
    );
    assert_eq!(attach(words), Ok(()));
    drop(memory);
    assert_eq!(attach(words), Err(Error::StaleHandle));
}

#[test]
fn a_stream_maps_no_file_over_a_range_that_runs_into_shared_memory() {
    let system = start();
    let allocate = || system.allocate(system.host_pool(PoolKind::Fine).unwrap(), GRANULE, false);
    let [private, shared] = [allocate().unwrap(), allocate().unwrap()];
    assert_eq!(shared, private + GRANULE);
    // SAFETY: nothing writes the allocation.
    unsafe { system.share_with_processes(shared) }.unwrap();
    // SAFETY: the name is a C string, and the descriptor is new.
    let file = unsafe { std::fs::File::from_raw_fd(libc::memfd_create(c"overlay".as_ptr(), 0)) };
    file.set_len(2 * GRANULE as u64).unwrap();
    let stream = system.runtime().stream().unwrap();
    let acquire = |pages: usize| {
        // SAFETY: the pages are this test's, and nobody else has the file.
        let event = unsafe {
            stream.acquire(file.as_raw_fd(), 0, private as u64, (pages * GRANULE) as u64)
        };
        stream.wait(event.unwrap())
    };
    assert_eq!([acquire(1), acquire(2)], [Ok(()), Err(Error::Unsupported)]);
}
