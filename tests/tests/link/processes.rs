//! The Linux transports.

use crate::*;
use aqlite_os_linux::link::{Connection, Listener, SharedMemory};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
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

/// Runs `ours` beside a process that runs `theirs`, and is killed. Returns how long `ours` outlived it.
fn beside_a_victim(life: Duration, theirs: impl FnOnce(), ours: impl FnOnce()) -> Duration {
    // SAFETY: the child neither allocates nor returns.
    let child = unsafe { libc::fork() };
    if child == 0 {
        theirs();
        std::process::abort();
    }
    assert!(child > 0);
    thread::scope(|scope| {
        let killer = scope.spawn(|| {
            thread::sleep(life);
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
    let mut slowest = Duration::ZERO;
    for kill in 0..std::env::var("AQLITE_TEST_KILLS").map_or(200, |count| count.parse().unwrap()) {
        let (ends, life) = (Mutex::new(Some(pair())), Duration::from_micros(random.u64(..1500)));
        // Each process closes the other's end.
        let side = |is_server: bool| {
            let (client, server) = ends.lock().unwrap().take().unwrap();
            if is_server {
                drop(client);
                server.serve(&offer(), Kernels).unwrap();
            } else {
                drop(server);
                assert_eq!(work(&client, u64::MAX), Err(Error::PeerLost));
            }
        };
        slowest =
            slowest.max(beside_a_victim(life, || side(kill % 2 == 0), || side(kill % 2 == 1)));
        work(&bystander, 1).unwrap();
    }
    println!("the slowest wait ended {slowest:?} after the kill");
}
