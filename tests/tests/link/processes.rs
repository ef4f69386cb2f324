//! The Linux transports.

use crate::*;
use aqlite_os_linux::link::{Connection, Listener, SharedMemory};
use std::io::{PipeReader, PipeWriter, Read, Write, pipe};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Instant;
use std::{fs, thread};

pub fn path(name: &str) -> String {
    format!("{}/aqlite-{name}-{}", std::env::temp_dir().display(), std::process::id())
}

fn work(connection: &Connection, rounds: u64) -> Result<()> {
    let (mut client, random) =
        (connection.client(PATIENCE)?, &mut fastrand::Rng::with_seed(rounds));
    (0..rounds).try_for_each(|round| {
        client.set_spin(Duration::from_micros(round % 2 * 20));
        reverse(&mut client, random, Wait::FOREVER).map(|is_right| assert!(is_right))
    })
}

#[test]
fn one_server_takes_many_clients() {
    let path = path("many");
    let listener = Listener::bind(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                listener.accept(8192, PATIENCE).unwrap().serve(&offer(), Kernels).unwrap()
            });
            scope.spawn(|| work(&Connection::connect(&path, PATIENCE).unwrap(), 500).unwrap());
        }
    });
    assert_eq!(listener.accept(8192, Wait::NONE).err(), Some(Error::Timeout));
    drop(listener);
    assert_eq!(Connection::connect(&path, PATIENCE).err(), Some(Error::NoServer));
}

#[test]
fn a_path_is_taken_only_from_a_dead_server() {
    let path = path("taken");
    fs::write(&path, "notes").unwrap();
    assert_eq!(Listener::bind(&path).err(), Some(Error::AlreadyClaimed));
    assert_eq!(fs::read(&path).unwrap(), b"notes");
    fs::remove_file(&path).unwrap();

    let stranger = UnixListener::bind(&path).unwrap();
    assert_eq!(Connection::connect(&path, Wait::NONE).err(), Some(Error::Timeout));
    stranger.accept().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| stranger.accept().unwrap().0.write_all(b"hello").unwrap());
        assert_eq!(Connection::connect(&path, PATIENCE).err(), Some(Error::NotALink));
    });
    assert_eq!(Listener::bind(&path).err(), Some(Error::AlreadyClaimed));
    drop(stranger);
    // A child that another test is starting holds the socket until it runs its program.
    aqlite_tests::observe::eventually(|| Listener::bind(&path).is_ok());
}

#[test]
fn a_file_is_mapped_at_an_offset() {
    let path = path("file");
    fs::write(&path, vec![0; 2 << 16]).unwrap();
    let open =
        |offset, len| SharedMemory::open(&std::ffi::CString::new(&*path).unwrap(), offset, len);
    assert_eq!(open(1 << 16, (1 << 16) + 4).err(), Some(Error::LinkSize));
    assert_eq!(open(8, 4096).err(), Some(Error::InvalidArgument));
    let [ours, theirs] = [(); 2].map(|()| leak(open(1 << 16, 4096).unwrap()));
    let stepper = leak(Stepper::default());
    stepper.start(theirs, stepper, &offer());
    let mut client = Client::attach(ours, stepper, PATIENCE).unwrap();
    assert_eq!(reverse(&mut client, &mut fastrand::Rng::with_seed(0), Wait::FOREVER), Ok(true));
    assert_eq!(&fs::read(&path).unwrap()[1 << 16..][..4], b"AQLK");
    fs::remove_file(&path).unwrap();
}

#[test]
fn a_client_cannot_shrink_its_region_and_holes_in_it_harm_nobody() {
    let path = path("sealed");
    let listener = Listener::bind(&path).unwrap();
    let client = UnixStream::connect(&path).unwrap();
    let connection = listener.accept(8192, PATIENCE).unwrap();
    let mut server = connection.server(&offer(), Kernels).unwrap();
    let (mut byte, mut control) = (0u8, [0usize; 8]);
    // SAFETY: the message's buffers outlive the call, and its first right is the region's descriptor.
    let region = unsafe {
        let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        (message.msg_control, message.msg_controllen) =
            (control.as_mut_ptr().cast(), size_of_val(&control) as _);
        assert_eq!(libc::recvmsg(client.as_raw_fd(), &mut message, libc::MSG_CMSG_CLOEXEC), 1);
        fs::File::from_raw_fd(libc::CMSG_DATA(libc::CMSG_FIRSTHDR(&message)).cast::<i32>().read())
    };
    assert!(region.set_len(0).is_err() && region.set_len(1 << 20).is_err());
    let punch = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: the call takes no pointer.
    assert_eq!(unsafe { libc::fallocate(region.as_raw_fd(), punch, 0, 8192) }, 0);
    assert_eq!(server.serve(Wait::NONE), Err(Error::Timeout));
}

/// A thread that looked every 10 ms would go to sleep a hundred times.
#[test]
fn an_idle_server_and_an_idle_agent_stay_asleep() {
    if let Some(mut command) = aqlite_tests::process::rerun() {
        return drop(aqlite_tests::c::succeed(&mut command));
    }
    let path = path("idle");
    let (listener, runtime) =
        (Listener::bind(&path).unwrap(), aqlite_os_linux::Runtime::new().unwrap());
    thread::spawn(move || listener.accept(8192, PATIENCE).unwrap().serve(&offer(), Kernels));
    let connection = Connection::connect(&path, PATIENCE).unwrap();
    fs::remove_file(&path).unwrap();
    let agent = runtime.system().add_link(connection, |it| it.client(PATIENCE)).unwrap();
    let queue = runtime.system().create_queue(agent, &Default::default()).unwrap();
    let done = runtime.signal(1).unwrap();
    // SAFETY: the signal outlives the packet.
    unsafe { queue.submit(&[AgentDispatch::new(0, [0; 4]).completion(done.handle()).into()]) }
        .unwrap();
    done.wait_for_completion().unwrap();

    let usage = || {
        // SAFETY: zero is valid for each field, and the call writes no more than the structure.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            assert_eq!(libc::getrusage(libc::RUSAGE_SELF, &mut usage), 0);
            usage
        };
        let microseconds = |time: libc::timeval| time.tv_sec * 1_000_000 + time.tv_usec;
        (usage.ru_nvcsw, microseconds(usage.ru_utime) + microseconds(usage.ru_stime))
    };
    let before = usage();
    thread::sleep(Duration::from_secs(1));
    let (sleeps, microseconds) = (usage().0 - before.0, usage().1 - before.1);
    assert!(sleeps < 30 && microseconds < 50_000, "{sleeps} sleeps, {microseconds} µs of CPU");
}

/// Runs `ours` beside a process that runs `theirs`, and is killed. Returns how long `ours` outlived it.
fn beside_a_victim(
    until_death: impl FnOnce() + Send,
    theirs: impl FnOnce(),
    ours: impl FnOnce(),
) -> Duration {
    // SAFETY: the child neither allocates nor returns.
    let child = unsafe { libc::fork() };
    if child == 0 {
        theirs();
        std::process::abort();
    }
    assert!(child > 0);
    thread::scope(|scope| {
        let killer = scope.spawn(|| {
            until_death();
            let (killed, mut status) = (Instant::now(), 0);
            // SAFETY: the process is our child, and has not been reaped.
            unsafe {
                assert_eq!(
                    (libc::kill(child, libc::SIGKILL), libc::waitpid(child, &mut status, 0)),
                    (0, child)
                )
            };
            assert_eq!(status, libc::SIGKILL);
            killed
        });
        ours();
        Instant::now().saturating_duration_since(killer.join().unwrap())
    })
}

/// Starts a child that keeps every descriptor until the test's process has closed the pipe.
fn fork_until_closed((reader, writer): &(PipeReader, PipeWriter)) {
    // SAFETY: the child makes only system calls, and never returns.
    unsafe {
        if libc::fork() == 0 {
            libc::close(writer.as_raw_fd());
            libc::read(reader.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1);
            libc::_exit(0);
        }
    }
}

/// `AQLITE_TEST_KILLS` sets how many.
#[test]
fn a_peer_that_is_killed_ends_the_waits_and_harms_no_other_client() {
    if let Some(mut command) = aqlite_tests::process::rerun() {
        return print!("{}", aqlite_tests::c::succeed(&mut command).0);
    }
    let (path, mut random) = (path("kills"), fastrand::Rng::with_seed(1));
    let listener = Listener::bind(&path).unwrap();
    let pair = || {
        thread::scope(|scope| {
            let accepted = scope.spawn(|| listener.accept(8192, PATIENCE).unwrap());
            (Connection::connect(&path, PATIENCE).unwrap(), accepted.join().unwrap())
        })
    };
    let (bystander, served) = pair();
    thread::spawn(|| served.serve(&offer(), Kernels));
    let ((is_ready, ready), lifeline) = (pipe().unwrap(), pipe().unwrap());
    let mut slowest = Duration::ZERO;
    for kill in 0..std::env::var("AQLITE_TEST_KILLS").map_or(200, |count| count.parse().unwrap()) {
        // Now and then the victim has a child, which keeps its socket open.
        let side = |is_server: bool, is_victim: bool| {
            let connection = match is_server {
                true => listener.accept(8192, PATIENCE),
                false => Connection::connect(&path, PATIENCE),
            };
            let connection = connection.unwrap();
            if is_victim && kill % 10 < 2 {
                fork_until_closed(&lifeline);
            }
            (&ready).write_all(b"!").unwrap();
            match is_server {
                true => connection.serve(&offer(), Kernels).unwrap(),
                false => assert_eq!(work(&connection, u64::MAX), Err(Error::PeerLost)),
            }
        };
        let life = Duration::from_micros(random.u64(..1500));
        let until_death = || {
            (&is_ready).read_exact(&mut [0; 2]).unwrap();
            thread::sleep(life);
        };
        let (theirs, ours) = (|| side(kill % 2 == 0, true), || side(kill % 2 == 1, false));
        slowest = slowest.max(beside_a_victim(until_death, theirs, ours));
        work(&bystander, 1).unwrap();
    }

    // A side that closes is noticed too, though its child has the socket.
    let (client, server) = pair();
    fork_until_closed(&lifeline);
    drop(client);
    assert_eq!(server.server(&offer(), Kernels).unwrap().serve(PATIENCE), Err(Error::PeerLost));
    println!("the slowest wait ended {slowest:?} after the kill");
}
