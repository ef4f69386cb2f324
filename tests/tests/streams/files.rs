//! File transfers leave the program's locks and descriptors alone.

use crate::commands::memory_file;
use crate::{in_both_modes, in_both_modes_with};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

/// How many of the process's descriptors are for this file.
fn descriptors_of(inode: u64) -> usize {
    let all = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    all.filter(|entry| std::fs::metadata(entry.path()).is_ok_and(|file| file.ino() == inode))
        .count()
}

/// Sets the record lock on all of `file`, or with `F_OFD_GETLK` gives the one that it has.
fn lock(file: &File, command: i32, kind: i32) -> i32 {
    // SAFETY: zero is a valid `flock`, and the call writes nothing else.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        lock.l_type = kind as _;
        assert_eq!(libc::fcntl(file.as_raw_fd(), command, &raw mut lock), 0);
        lock.l_type.into()
    }
}

#[test]
fn a_record_lock_outlasts_transfers_and_the_stream_that_prints_to_its_file() {
    in_both_modes(|bench| {
        let file = memory_file(b"");
        lock(&file, libc::F_SETLK, libc::F_WRLCK);
        let stream = bench.stream_with(|options| options.print_to = file.as_raw_fd());
        let (buffer, inode) = (stream.buffer::<u8>(64).unwrap(), file.metadata().unwrap().ino());
        for _ in 0..3 {
            stream.wait(stream.write_file(&buffer, file.as_raw_fd(), 0).unwrap()).unwrap();
        }
        drop(stream);
        assert_eq!(
            (lock(&file, libc::F_OFD_GETLK, libc::F_WRLCK), descriptors_of(inode)),
            (libc::F_WRLCK, 2)
        );
        lock(&file, libc::F_SETLK, libc::F_UNLCK);
        drop(bench);
        assert_eq!(descriptors_of(inode), 1);
    });
}

#[test]
fn pending_transfers_share_one_descriptor_and_fit_a_small_stack() {
    in_both_modes_with(
        |config| config.stack_bytes = 16 << 10,
        |bench| {
            let (stream, gate, file) =
                (bench.stream(), bench.runtime.user_event().unwrap(), memory_file(b""));
            let (buffer, inode) = (stream.buffer::<u8>(1).unwrap(), file.metadata().unwrap().ino());
            stream.after(&[(&gate).into()]).fill(&buffer, &[7]).unwrap();
            for offset in 0..1000 {
                stream.write_file(&buffer, file.try_clone().unwrap().as_raw_fd(), offset).unwrap();
            }
            assert_eq!(descriptors_of(inode), 2);
            gate.complete();
            stream.finish().unwrap();
            let mut bytes = [0; 1000];
            file.read_exact_at(&mut bytes, 0).unwrap();
            assert_eq!((bytes, descriptors_of(inode)), ([7; 1000], 1));
        },
    );
}
