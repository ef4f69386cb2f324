//! Another process's memory, and the runtimes in it.

use crate::advice::{self, Use};
use anyhow::{Error, Result, anyhow, bail, ensure};
use aqlite_os_linux::probe::{ANCHOR_MAGIC, Anchor, Directory, FORMAT};
use rustc_hash::FxHashMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use zerocopy::{FromBytes, IntoBytes};

const SCAN_WORDS: u64 = 1 << 16;
const MOST_ROWS: u64 = 1 << 22;

pub struct Process {
    pid: u32,
    /// The folder in `/proc` of one of its threads.
    thread: PathBuf,
    memory: File,
    maps: String,
}

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        // The main thread may have ended, and its folder then shows no memory.
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let is_live = |thread: &PathBuf| fs::read_link(thread.join("exe")).is_ok();
        let thread = threads.map(|entry| entry.path()).find(is_live);
        let thread = thread.unwrap_or_else(|| format!("/proc/{pid}").into());
        let memory = File::open(thread.join("mem")).map_err(|error| explain(pid, error))?;
        let maps = fs::read(thread.join("maps")).map_err(|error| explain(pid, error))?;
        Ok(Self { pid, thread, memory, maps: String::from_utf8_lossy(&maps).into() })
    }

    pub fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        let mut value = T::new_zeroed();
        self.memory.read_exact_at(value.as_mut_bytes(), address).ok().map(|()| value)
    }

    pub fn read_array<T: FromBytes + IntoBytes>(&self, address: u64, count: u64) -> Option<Vec<T>> {
        let mut values: Vec<T> = (0..count).map(|_| T::new_zeroed()).collect();
        self.memory.read_exact_at(values.as_mut_bytes(), address).ok().map(|()| values)
    }

    /// Fills `buffer` from `address`, if that is readable.
    pub fn read_into(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.memory.read_exact_at(buffer, address).is_ok()
    }

    /// A table of a [`Directory`], or nothing if the runtime has just gone.
    pub fn read_table<T: FromBytes + IntoBytes>(&self, [address, count]: [u64; 2]) -> Vec<T> {
        self.read_array(address, count.min(MOST_ROWS)).unwrap_or_default()
    }

    /// The memory that it shares with other processes. A device's is left out, since a read may
    /// have effects there.
    pub fn shared_memory(&self) -> impl Iterator<Item = Range<u64>> {
        let is_memory = |path: &str| path.starts_with("/dev/shm/") || path == "/dev/zero";
        let is_device = |path: &str| path.starts_with("/sys/") || path.starts_with("/dev/");
        let shared =
            self.mappings("rw-s").filter(move |(_, path)| is_memory(path) || !is_device(path));
        shared.map(|(range, _)| range)
    }

    /// The other processes, of those that may be read, that map the file which is at `address`.
    pub fn sharers(&self, address: u64) -> Vec<u32> {
        // A mapping's permissions, and the device and inode of its file.
        fn file_of(line: &str) -> Option<[&str; 3]> {
            let mut fields = line.split_whitespace();
            Some([fields.nth(1)?, fields.nth(1)?, fields.next()?])
        }
        let start = format!("{address:08x}-");
        let file = self.maps.lines().find(|line| line.starts_with(&start)).and_then(file_of);
        let Some(file @ ["rw-s", ..]) = file else { return Vec::new() };
        let has_file = |pid: &u32| {
            let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
            String::from_utf8_lossy(&maps).lines().any(|line| file_of(line) == Some(file))
        };
        let folders = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok());
        all.filter(|&pid| pid != self.pid).filter(has_file).collect()
    }

    /// The addresses and the first word of the path of each file's mapping with these permissions.
    fn mappings(&self, wanted: &str) -> impl Iterator<Item = (Range<u64>, &str)> {
        self.maps.lines().filter_map(move |line| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let [range, permissions, _, _, inode, path, ..] = fields[..] else { return None };
            let (start, end) =
                range.split_once('-').filter(|_| permissions == wanted && inode != "0")?;
            Some((u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?, path))
        })
    }

    /// Each thread's id and name as this command sees them, by the id that the process sees.
    pub fn threads(&self) -> FxHashMap<u64, (u64, String)> {
        let tasks =
            fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
        let describe = |task: fs::DirEntry| {
            let name = fs::read(task.path().join("comm")).ok()?;
            let id: u64 = task.file_name().to_str()?.parse().ok()?;
            Some((own_id(&task.path())?, (id, crate::names::printable(name.trim_ascii_end()))))
        };
        tasks.filter_map(describe).collect()
    }

    /// The directory of each runtime. There is at least one.
    pub fn runtimes(&self) -> Result<Vec<Directory>> {
        let pid = self.pid;
        let data = self.mappings("rw-p");
        let anchors: Vec<Anchor> = data.flat_map(|(range, _)| self.anchors_in(range)).collect();
        if anchors.is_empty() {
            let library = self.mappings("r-xp").find(|(_, path)| path.contains(advice::ROCR));
            let file = library.map_or(self.thread.join("exe"), |(_, path)| path.into());
            bail!("process {pid} never started aqlite: {}", Use::of(&file).of_a_process());
        }
        let is_ours = anchors.iter().all(|anchor| anchor.format == u64::from(FORMAT));
        ensure!(is_ours, "process {pid} {}", advice::OTHER_VERSION);
        let listed = anchors
            .iter()
            .flat_map(|anchor| anchor.runtimes)
            .filter_map(|address| self.read::<Directory>(address));
        let own_pid = own_id(Path::new(&format!("/proc/{pid}")));
        let runtimes: Vec<Directory> = listed.filter(|it| Some(it.process) == own_pid).collect();
        ensure!(
            !runtimes.is_empty(),
            "process {pid} has no aqlite runtime now: it has shut it down, or is a forked child, whose parent has the queues"
        );
        Ok(runtimes)
    }

    fn anchors_in(&self, range: Range<u64>) -> Vec<Anchor> {
        let mut anchors = Vec::new();
        for start in range.clone().step_by(SCAN_WORDS as usize * 8) {
            let words: Vec<u64> =
                self.read_array(start, SCAN_WORDS.min((range.end - start) / 8)).unwrap_or_default();
            let candidates =
                words.iter().zip((start..).step_by(8)).filter(|&(&word, _)| word == ANCHOR_MAGIC);
            anchors.extend(candidates.filter_map(|(_, address)| {
                self.read::<Anchor>(address).filter(|it| it.address == address)
            }));
        }
        anchors
    }
}

pub fn is_stopped(pid: u32) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    status.lines().any(|line| line.starts_with("State:") && line.contains("stop"))
}

/// The id by which the task with this folder knows itself, which differs inside a container.
fn own_id(task: &Path) -> Option<u64> {
    let status = fs::read(task.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let line =
        status.lines().rfind(|line| line.starts_with("Pid:") || line.starts_with("NSpid:"))?;
    line.split_whitespace().next_back()?.parse().ok()
}

fn explain(pid: u32, error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::ESRCH) => anyhow!("there is no running process {pid}"),
        Some(libc::EACCES | libc::EPERM) => {
            anyhow!("not permitted to read process {pid}: {}", why_refused(pid))
        }
        _ => Error::new(error).context(format!("cannot read process {pid}")),
    }
}

fn why_refused(pid: u32) -> String {
    use std::os::unix::fs::MetadataExt;
    let owner = |name: &str| fs::metadata(format!("/proc/{name}/mem")).map(|it| it.uid()).ok();
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let (mine, sudo) = (owner("self"), format!("run `sudo aqlite dump {pid}`"));
    match scope.trim() {
        "3" => "kernel.yama.ptrace_scope is 3, which forbids it to all; boot with a lower setting"
            .into(),
        _ if mine == Some(0) => {
            "this command lacks CAP_SYS_PTRACE; give a container `--cap-add SYS_PTRACE`".into()
        }
        _ if mine != owner(&pid.to_string()) => {
            format!("it is another user's, or not dumpable; {sudo}")
        }
        scope @ ("1" | "2") => format!(
            "kernel.yama.ptrace_scope is {scope}; {sudo}, or `sudo sysctl kernel.yama.ptrace_scope=0`"
        ),
        _ => format!("a security policy forbids ptrace access; {sudo}"),
    }
}
