//! Runs a program, and takes the records that its runtimes send.

use crate::advice::{OTHER_VERSION, Use};
use crate::program::Program;
use anyhow::{Context, Result, bail};
use aqlite_core::Consumer;
use aqlite_os_linux::probe::{CHANNEL_VARIABLE, Channel, Mode, Record};
use memmap2::MmapRaw;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::{SignalsInfo, exfiltrator::WithRawSiginfo};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, ExitCode, ExitStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How often the channel and the program are looked at. A look is too short to disturb it.
const NAP: Duration = Duration::from_millis(4);
/// Emptying the channel may take a core from the program, which then needs a while to recover. So
/// that is put off until the channel is half full, or for this many naps.
const MOST_NAPS: u32 = 25;
/// How many records ahead the cache is asked for.
const AHEAD: u64 = 32;
const ENDING_SIGNALS: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// How a watched program went.
pub struct Outcome {
    status: ExitStatus,
    /// When it was found to have ended, on the clock of the records.
    pub ended_at: u64,
    /// Records that were lost.
    pub dropped: u64,
    /// Whether some agent could not be sampled.
    pub unsampled: bool,
}

impl Outcome {
    /// Says what went wrong, and returns the program's exit status as a shell would give it.
    pub fn exit_code(&self) -> ExitCode {
        if self.dropped > 0 {
            eprintln!(
                "aqlite: records are dropped if the program dies while it writes one, or if this command \
                 makes no progress for a second; give it a free core, and a local disk for its output"
            );
        }
        if let Some(signal) = self.status.signal() {
            let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
            eprintln!("aqlite: the program was killed by {name}");
            return ExitCode::from(128 + signal as u8);
        }
        ExitCode::from(self.status.code().unwrap_or(1) as u8)
    }
}

/// A signal that is ignored, as under `nohup`, must stay so for the program to inherit that.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: zero is a valid action, and nothing is changed.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn shared_file() -> io::Result<(File, MmapRaw)> {
    // SAFETY: the name is a C string, and a descriptor that comes back is nobody else's.
    let file = unsafe {
        match libc::memfd_create(c"aqlite-probe".as_ptr(), libc::MFD_CLOEXEC) {
            -1 => return Err(io::Error::last_os_error()),
            descriptor => File::from_raw_fd(descriptor),
        }
    };
    file.set_len(size_of::<Channel>() as u64)?;
    MmapRaw::map_raw(&file).map(|memory| (file, memory))
}

/// Takes up to a lap of records, and returns whether there were that many.
fn drain(consumer: &mut Consumer<'_>, take: &mut impl FnMut(&Record)) -> bool {
    let (ring, size) = (consumer.ring(), u64::from(consumer.ring().size()));
    for _ in 0..size {
        let ahead = consumer.next_id().wrapping_add(AHEAD) & (size - 1);
        aqlite_core::atomic::prefetch_for_write(ring.base().wrapping_add(ahead as usize).addr());
        let Some(packet) = consumer.pop() else {
            return false;
        };
        take(&zerocopy::transmute!(packet));
    }
    true
}

/// Runs `program` to its end, however that comes. Fails if it never started aqlite.
pub fn watch(program: &Program, mode: Mode, mut take: impl FnMut(&Record)) -> Result<Outcome> {
    let library = program.library()?;
    let (file, memory) = shared_file().context("cannot make shared memory")?;
    // SAFETY: the mapping is a zeroed channel that nobody else has yet, and this is its consumer.
    let (channel, mut consumer) = unsafe {
        let channel: &Channel = &*memory.as_ptr().cast();
        (channel, Consumer::new(channel.open(mode).context("bad channel")?))
    };
    // A path, rather than a descriptor, which a wrapper script or the program might close.
    let path = format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd());
    let caught: Vec<i32> = ENDING_SIGNALS.into_iter().filter(|&it| !is_ignored(it)).collect();
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(&caught)?;
    let child = program.command(&library)?.env(CHANNEL_VARIABLE.to_str()?, path).spawn();
    let mut child = child.map_err(|error| program.cannot_run(error))?;

    let (ring, mut naps) = (consumer.ring(), 0);
    let waiting = |consumer: &Consumer<'_>| ring.write_index().wrapping_sub(consumer.next_id());
    let status = loop {
        std::thread::sleep(NAP);
        naps += 1;
        if naps == MOST_NAPS || waiting(&consumer) >= u64::from(ring.size() / 2) {
            drain(&mut consumer, &mut take);
            naps = 0;
        }
        if let Some(status) = child.try_wait()? {
            break status;
        }
        // A terminal's signals, which come from the kernel, have reached the program already.
        for signal in signals.pending().filter(|signal| signal.si_code != libc::SI_KERNEL) {
            // SAFETY: the child has not been reaped, so the id is still its own.
            unsafe { libc::kill(child.id() as libc::pid_t, signal.si_signo) };
        }
    };
    let ended_at = aqlite_os_linux::Runtime::now();
    for signal in caught {
        // SAFETY: the default action is always sound.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }

    // A thread that died while it wrote a record has left a hole.
    let (end, mut holes) = (ring.write_index(), 0);
    while consumer.next_id() < end {
        if !drain(&mut consumer, &mut take) && consumer.next_id() < end {
            // SAFETY: at worst a process that outlived the program loses a record.
            unsafe { consumer.skip(1) };
            holes += 1;
        }
    }

    let name = program.name();
    let (joined, strangers) =
        (channel.runtimes.load(Relaxed), channel.greeting.strangers.load(Relaxed));
    if joined > 0 && strangers > 0 {
        eprintln!(
            "aqlite: left out {strangers} of {name:?}'s runtimes, of another version of aqlite"
        );
    }
    match (joined, strangers) {
        (0, 1..) => bail!("{name:?} {OTHER_VERSION}"),
        (0, 0) => {
            let advice = Use::of(&program.file()).of_a_program(library.complaint());
            bail!("{name:?} never started aqlite ({status}): {advice}")
        }
        _ => Ok(Outcome {
            status,
            ended_at,
            dropped: channel.dropped.load(Relaxed) + holes,
            unsampled: channel.unsampled.load(Relaxed) != 0,
        }),
    }
}
