//! Runs tests and programs on the model of the amdkfd driver in `tests/driver-model`.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{self, Command, Output};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{env, fs, mem, ptr, thread};

/// Every chip that the model offers and the back end knows.
pub const CHIPS: [&str; 6] = ["gfx906", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"];

/// Tells a re-run test which of its calls to [`Machine::run`] to carry out.
const CASE: &str = "AQLITE_MODEL_CASE";
/// Tells a re-run test which call [`Model::fail_swept_call`] fails.
const SWEPT_CALL: &str = "AQLITE_MODEL_SWEPT_CALL";
const CASE_PASSED: &str = "the case on the driver model passed";
const CASE_SECONDS: u32 = 120;

/// The model's library, built on first use into a folder named after its source.
pub fn library() -> &'static Path {
    static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
    LIBRARY.get_or_init(|| {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("driver-model");
        let entries = fs::read_dir(&source).unwrap();
        let mut files: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
        files.sort();
        let mut hasher = DefaultHasher::new();
        for file in &files {
            fs::read(file).unwrap().hash(&mut hasher);
        }
        let program = env::current_exe().unwrap();
        let folder = program.with_file_name(format!("driver-model-{:016x}", hasher.finish()));
        let library = folder.join("libdriver-model.so");
        if !library.exists() {
            fs::create_dir_all(&folder).unwrap();
            let draft = folder.join(format!("draft-{}", process::id()));
            let status = Command::new(source.join("build")).arg(&draft).status();
            assert!(status.unwrap().success(), "cannot build the driver model");
            fs::rename(draft, &library).unwrap();
        }
        library
    })
}

/// A machine with AMD GPUs, as the model plays it.
#[derive(Clone, Debug)]
pub struct Machine {
    environment: Vec<(String, String)>,
    strict: bool,
}

impl Machine {
    /// A machine with these chips, such as `"gfx90a,gfx1100"`.
    pub fn new(gpus: &str) -> Self {
        let machine = Self { environment: Vec::new(), strict: true };
        machine.env("DRIVER_MODEL_GPUS", gpus).options("")
    }

    /// Sets the model's options, such as `"small-bar,version=1.13"`.
    pub fn options(self, options: &str) -> Self {
        self.env("DRIVER_MODEL_OPTIONS", options)
    }

    /// Sets a variable for whatever runs on the machine.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Lets a run pass although the model refused a call or saw a violation.
    pub fn tolerant(mut self) -> Self {
        self.strict = false;
        self
    }

    /// A command that runs `program` on this machine.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("LD_PRELOAD", library());
        command.envs(self.environment.iter().cloned());
        command
    }

    /// Runs a [`command`](Self::command) to its end, and gives its output and the model's log.
    pub fn output(&self, command: &mut Command) -> (Output, Log) {
        static RUNS: AtomicU32 = AtomicU32::new(0);
        let run = RUNS.fetch_add(1, Ordering::Relaxed);
        let path = library().with_file_name(format!("log-{}-{run}", process::id()));
        fs::write(&path, "").unwrap();
        let output = command.env("DRIVER_MODEL_LOG", &path).output().unwrap();
        let log = Log::read(&path);
        fs::remove_file(path).unwrap();
        let complaints = [log.all("refused"), log.all("violation")].concat();
        assert!(
            !self.strict || complaints.is_empty(),
            "{self:?} complained:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        (output, log)
    }

    /// Carries out `case` in a fresh process on this machine, by running the calling test again.
    ///
    /// A test may call this several times, but should check things only inside its cases: the
    /// fresh process passes over the earlier calls and ends with its own.
    pub fn run(&self, case: impl FnOnce(&Model)) {
        if let Some(number) = carry_out(case) {
            self.rerun(number, 0);
        }
    }

    /// Like [`run`](Self::run), again and again: after [`Model::fail_swept_call`], the first call
    /// fails in the first process, the second in the second, and so on until a process makes too
    /// few calls to meet its failure.
    pub fn sweep(&self, case: impl FnOnce(&Model)) {
        if let Some(number) = carry_out(case) {
            let unmet = (1..).find(|&nth| self.rerun(number, nth).all("failed").is_empty());
            assert_ne!(unmet, Some(1), "the case made no call that could fail");
        }
    }

    fn rerun(&self, number: u32, swept_call: u64) -> Log {
        let test = thread::current().name().unwrap().to_owned();
        let mut command = self.command(env::current_exe().unwrap());
        command.args([&test, "--exact", "--nocapture"]);
        command.env(CASE, number.to_string());
        command.env(SWEPT_CALL, swept_call.to_string());
        let (output, log) = self.output(&mut command);
        let stdout = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && stdout.contains(CASE_PASSED),
            "{} on {self:?}, failing {:?}\n{stdout}{}",
            output.status,
            log.all("failed"),
            String::from_utf8_lossy(&output.stderr)
        );
        log
    }
}

/// In the original test, numbers the case. In a re-run, carries it out if its turn has come.
fn carry_out(case: impl FnOnce(&Model)) -> Option<u32> {
    thread_local!(static CASES: Cell<u32> = const { Cell::new(0) });
    let number = CASES.replace(CASES.get() + 1);
    let Ok(chosen) = env::var(CASE) else {
        return Some(number);
    };
    if chosen == number.to_string() {
        // SAFETY: takes no pointers. The signal ends a case that hangs.
        unsafe { libc::alarm(CASE_SECONDS) };
        case(&Model::preloaded().unwrap());
        println!("{CASE_PASSED}");
        process::exit(0);
    }
    None
}

/// One line of the model's log.
#[derive(Clone, Debug)]
pub struct Record {
    /// Its first word.
    pub kind: String,
    /// Its `name=value` pairs.
    pub fields: HashMap<String, String>,
    /// The explanation after its colon, if any.
    pub reason: String,
}

impl Record {
    /// A numeric field.
    pub fn number(&self, name: &str) -> u64 {
        let text = &self.fields[name];
        let hex = text.strip_prefix("0x");
        u64::from_str_radix(hex.unwrap_or(text), hex.map_or(10, |_| 16)).unwrap()
    }

    /// The bytes of a dispatch's arguments.
    pub fn arguments(&self) -> Vec<u8> {
        let hex = &self.fields["arguments"];
        let byte = |at: usize| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    }
}

/// What the model has logged, in order.
#[derive(Clone, Debug)]
pub struct Log(pub Vec<Record>);

impl Log {
    fn read(path: &Path) -> Self {
        let record = |line: &str| {
            let (head, reason) = line.trim_end().split_once(" : ").unwrap_or((line, ""));
            let mut words = head.split_whitespace();
            Record {
                kind: words.next().unwrap().into(),
                fields: (words.filter_map(|word| word.split_once('=')))
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect(),
                reason: reason.into(),
            }
        };
        let text = fs::read_to_string(path).unwrap();
        let whole_lines = text.split_inclusive('\n').filter(|l| l.ends_with('\n'));
        Self(whole_lines.map(record).collect())
    }

    /// The records of one kind.
    pub fn all(&self, kind: &str) -> Vec<&Record> {
        self.0.iter().filter(|record| record.kind == kind).collect()
    }
}

/// What a process holds of the driver's. Compare two of these to find a leak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Held {
    /// Open device nodes and topology files.
    pub descriptors: u64,
    /// Allocations other than the event page.
    pub buffers: u64,
    /// Queues.
    pub queues: u64,
    /// Events.
    pub events: u64,
    /// Bytes of device nodes that are mapped.
    pub device_bytes: u64,
    /// Bytes of anonymous memory that are mapped, apart from stacks and the C heap.
    pub anonymous_bytes: u64,
    /// Bytes registered as shared virtual memory.
    pub svm_bytes: u64,
}

/// Calls a function of `driver_model.h`.
macro_rules! control {
    ($name:literal, fn($($type:ty),*) $(-> $result:ty)?, $($argument:expr),*) => {{
        let address = find($name);
        assert!(!address.is_null());
        // SAFETY: the type is the one that the header declares.
        let function = unsafe {
            mem::transmute::<*mut c_void, extern "C" fn($($type),*) $(-> $result)?>(address)
        };
        function($($argument),*)
    }};
}

fn find(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

/// The controls of the model in this process; `driver_model.h` describes each.
#[derive(Clone, Copy, Debug)]
pub struct Model(());

impl Model {
    /// The model, if this process runs on it.
    pub fn preloaded() -> Option<Self> {
        (!find(c"driver_model_count").is_null()).then_some(Self(()))
    }

    /// The value of a counter, such as `"ioctls"` or `"CREATE_QUEUE"`.
    pub fn count(&self, name: &str) -> u64 {
        let name = CString::new(name).unwrap();
        control!(c"driver_model_count", fn(*const c_char) -> u64, name.as_ptr())
    }

    /// What the process holds now.
    pub fn held(&self) -> Held {
        Held {
            descriptors: self.count("descriptors"),
            buffers: self.count("buffers"),
            queues: self.count("queues"),
            events: self.count("events"),
            device_bytes: self.count("device_bytes"),
            anonymous_bytes: self.count("anonymous_bytes"),
            svm_bytes: self.count("svm_bytes"),
        }
    }

    /// The log so far.
    pub fn log(&self) -> Log {
        Log::read(env::var("DRIVER_MODEL_LOG").unwrap().as_ref())
    }

    /// Fails the `nth` call from now, of that name or of any; 0 fails none.
    pub fn fail(&self, call: Option<&str>, nth: u64, errno: c_int) {
        let call = call.map(|name| CString::new(name).unwrap());
        let call = call.as_deref().map_or(ptr::null(), CStr::as_ptr);
        control!(c"driver_model_fail", fn(*const c_char, u64, c_int), call, nth, errno);
    }

    /// Starts counting towards the failure that [`Machine::sweep`] chose for this process.
    pub fn fail_swept_call(&self, errno: c_int) {
        self.fail(None, env::var(SWEPT_CALL).unwrap().parse().unwrap(), errno);
    }

    /// Stops or resumes all GPUs.
    pub fn pause(&self, paused: bool) {
        control!(c"driver_model_pause", fn(bool), paused);
    }

    /// Raises a page fault.
    pub fn memory_fault(&self, gpu: u32, address: u64) {
        control!(c"driver_model_memory_fault", fn(u32, u64), gpu, address);
    }

    /// Raises a page fault on each GPU whose bit is set, all at once.
    pub fn memory_faults(&self, gpus: u32) {
        control!(c"driver_model_memory_faults", fn(u32), gpus);
    }

    /// Resets a GPU.
    pub fn reset(&self, gpu: u32) {
        control!(c"driver_model_reset", fn(u32), gpu);
    }

    /// Resets a GPU after an uncorrectable error.
    pub fn reset_after_ecc(&self, gpu: u32) {
        control!(c"driver_model_reset_after_ecc", fn(u32), gpu);
    }

    /// Fails the next dispatch with one of the driver's exception codes.
    pub fn queue_error(&self, code: u32) {
        control!(c"driver_model_queue_error", fn(u32), code);
    }

    /// Takes PC samples now, if a session is started.
    pub fn sample(&self, gpu: u32, count: u32) -> bool {
        control!(c"driver_model_sample", fn(u32, u32) -> bool, gpu, count)
    }

    /// Reads memory as a GPU sees it.
    pub fn read(&self, gpu: u32, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let to = bytes.as_mut_ptr();
        control!(
            c"driver_model_read",
            fn(u32, u64, *mut u8, usize) -> bool,
            gpu,
            address,
            to,
            length
        )
        .then_some(bytes)
    }

    /// Writes memory as a GPU would, if it may.
    pub fn write(&self, gpu: u32, address: u64, bytes: &[u8]) -> bool {
        control!(
            c"driver_model_write",
            fn(u32, u64, *const u8, usize) -> bool,
            gpu,
            address,
            bytes.as_ptr(),
            bytes.len()
        )
    }

    /// Stands `kernel` in for every dispatch. It gets the GPU and the packet, and says how much
    /// longer the dispatch lasts.
    pub fn set_kernel<K>(&self, kernel: K)
    where
        K: FnMut(u32, &[u8; 64]) -> Duration + Send + 'static,
    {
        type Entry<K> = extern "C" fn(u32, &[u8; 64], &mut K) -> u64;
        extern "C" fn enter<K>(gpu: u32, packet: &[u8; 64], kernel: &mut K) -> u64
        where
            K: FnMut(u32, &[u8; 64]) -> Duration,
        {
            kernel(gpu, packet).as_nanos() as u64
        }
        let kernel = Box::into_raw(Box::new(kernel));
        control!(c"driver_model_set_kernel", fn(Entry<K>, *mut K), enter::<K>, kernel);
    }
}
