//! Turns the kernel keys and addresses in records into names.

use addr2line::{Loader, demangle_auto};
use aqlite_core::code_object::CodeObject;
use aqlite_os_linux::probe::{Kind, Record};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Parts of the paths of the compiler's, the system's and HIP's sources.
const FOREIGN_SOURCES: [&str; 3] = ["/rustc/", "/usr/include/", "/usr/lib/"];
const HIP_HEADERS: &str = "/include/hip/";
/// How the names of the functions begin through which the runtime calls a kernel, and parts of their paths.
const GLUE_CRATES: [&str; 2] = ["aqlite_core::", "core::"];
const GLUE_SOURCES: [&str; 2] = ["/src/runtime/", "/rustc/"];

/// Text that a terminal, JSON and XML all take as text. Bytes that are not UTF-8, and characters
/// that cannot be shown, are written as escapes, so that different names stay different.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character.is_control() || matches!(character, '\u{FFFE}' | '\u{FFFF}') {
                true => text.extend(character.escape_default()),
                false => text.push(character),
            }
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}

fn demangled(symbol: &[u8]) -> String {
    let text = printable(symbol);
    // Without this test a short plain name such as `f` would be read as a C++ type.
    match text.starts_with("_Z") || text.starts_with("_R") {
        true => demangle_auto(text.into(), None).into(),
        false => text,
    }
}

/// What is at an address.
#[derive(Clone, Default)]
pub struct Place {
    /// The function, then those inlined into it.
    pub functions: Vec<String>,
    /// If there is debug information: `file:line`, and the function that it is in. Of the inlined
    /// ones, it is the innermost that is not the compiler's or the system's.
    pub line: Option<(String, String)>,
    /// How many of the functions, from the first, are the runtime's way of calling a kernel.
    pub glue: usize,
}

/// What one runtime has said of itself.
#[derive(Default)]
struct Runtime {
    /// Each kernel's name, by its key.
    kernels: FxHashMap<u64, Rc<str>>,
    /// The names of a link's kernels, by queue and key.
    remote_kernels: FxHashMap<(u32, u64), Rc<str>>,
    /// Each queue's name and the name of its link, or nothing.
    queues: FxHashMap<u32, [String; 2]>,
    /// Each kernel's key, by the address of its code.
    entries: BTreeMap<u64, u64>,
    /// Each file's load bias and path, by its end.
    modules: BTreeMap<u64, (u64, PathBuf)>,
    /// Each AMDGPU code object, by the start of its image.
    code: BTreeMap<u64, Code>,
}

#[derive(Default)]
struct Code {
    file: Vec<u8>,
    /// The image's size, its link address and its debug information, once they are needed.
    opened: OnceCell<Option<(u64, u64, Loader)>>,
}

impl Code {
    fn open(&self) -> Option<(u64, u64, Loader)> {
        let object = CodeObject::parse(&self.file).ok()?;
        let mut copy = tempfile::NamedTempFile::new().ok()?;
        copy.write_all(&self.file).ok()?;
        Some((object.image_size(), object.link_address(), Loader::new(copy.path()).ok()?))
    }

    fn place(&self, offset: u64) -> Option<Place> {
        let (size, link_address, file) = self.opened.get_or_init(|| self.open()).as_ref()?;
        (offset < *size).then(|| look_up(file, link_address + offset))
    }
}

#[derive(Default)]
pub struct Names {
    runtimes: FxHashMap<u16, Runtime>,
    /// The start of a text that goes on in the next record.
    text: Vec<u8>,
    files: FxHashMap<PathBuf, Option<Loader>>,
}

impl Names {
    /// Takes note of a record that names something, and ignores any other.
    pub fn learn(&mut self, record: &Record) {
        let Some(kind @ (Kind::Name | Kind::Module | Kind::Code | Kind::QueueName)) = record.kind()
        else {
            return;
        };
        self.text.extend(record.text());
        if record.detail & Record::MORE != 0 {
            return;
        }
        let (text, [first, second, ..]) = (std::mem::take(&mut self.text), record.words);
        let runtime = self.runtimes.entry(record.runtime).or_default();
        if kind == Kind::Module {
            runtime.modules.insert(second, (first, OsStr::from_bytes(&text).into()));
            return;
        }
        if kind == Kind::Code {
            let file = &mut runtime.code.entry(first).or_default().file;
            file.truncate(second as usize);
            return file.extend(text);
        }
        if kind == Kind::QueueName {
            runtime.queues.entry(record.queue).or_default()[usize::from(first == 1)] =
                printable(&text);
            return;
        }
        if let Some(queue) = record.queue.checked_sub(1) {
            runtime.remote_kernels.insert((queue, first), demangled(&text).into());
            return;
        }
        runtime.entries.extend((second != 0).then_some((second, first)));
        let name = match text.is_empty() {
            true => self.place(record.runtime, second).functions.swap_remove(0),
            false => demangled(&text),
        };
        self.runtimes.entry(record.runtime).or_default().kernels.insert(first, name.into());
    }

    pub fn kernel(&mut self, runtime: u16, key: u64) -> Rc<str> {
        let kernels = &mut self.runtimes.entry(runtime).or_default().kernels;
        kernels.entry(key).or_insert_with(|| format!("kernel {key:#x}").into()).clone()
    }

    /// The same, for a dispatch on `queue`, which may be a link's.
    pub fn kernel_on(&mut self, runtime: u16, queue: u32, key: u64) -> Rc<str> {
        let remote =
            self.runtimes.get(&runtime).and_then(|it| it.remote_kernels.get(&(queue, key)));
        remote.cloned().unwrap_or_else(|| self.kernel(runtime, key))
    }

    /// What a trace calls a queue.
    pub fn queue(&self, runtime: u16, queue: u32) -> String {
        let names = self.runtimes.get(&runtime).and_then(|it| it.queues.get(&queue));
        let [name, link] = names.cloned().unwrap_or_default();
        let link = if link.is_empty() { link } else { format!(" on link {link}") };
        match name.is_empty() {
            true => format!("queue {queue}{link}"),
            false => format!("{name} (queue {queue}{link})"),
        }
    }

    /// The path of the file that is loaded at `address`, and its load bias.
    pub fn module(&self, runtime: u16, address: u64) -> Option<(&Path, u64)> {
        let (_, (bias, path)) = self.runtimes.get(&runtime)?.modules.range(address..).next()?;
        (*bias <= address).then_some((path, *bias))
    }

    /// The key of the kernel whose code starts nearest below `address`, and the distance.
    pub fn kernel_before(&self, runtime: u16, address: u64) -> Option<(u64, u64)> {
        let (entry, key) = self.runtimes.get(&runtime)?.entries.range(..=address).next_back()?;
        Some((*key, address - entry))
    }

    /// Looks up an address in AMDGPU code.
    pub fn place_in_code(&self, runtime: u16, address: u64) -> Option<Place> {
        let (start, code) = self.runtimes.get(&runtime)?.code.range(..=address).next_back()?;
        code.place(address - start).filter(|place| !place.functions.is_empty())
    }

    /// Looks up any address. There is always at least one function.
    pub fn place(&mut self, runtime: u16, address: u64) -> Place {
        if let Some(place) = self.place_in_code(runtime, address) {
            return place;
        }
        let Some((path, bias)) = self.module(runtime, address) else {
            return Place { functions: vec!["[unknown]".into()], ..Place::default() };
        };
        let path = &path.to_owned();
        let file = self.files.entry(path.clone()).or_insert_with(|| Loader::new(path).ok());
        let mut place = file.as_ref().map(|file| look_up(file, address - bias)).unwrap_or_default();
        if place.functions.is_empty() {
            place.functions.push(format!("[{}]", file_name(path)));
        }
        place
    }
}

fn file_name(path: &Path) -> String {
    printable(path.file_name().unwrap_or_default().as_bytes())
}

fn look_up(file: &Loader, address: u64) -> Place {
    let mut place = Place::default();
    let symbol = file.find_symbol(address).map(|symbol| demangled(symbol.as_bytes()));
    let is_glue = symbol.as_ref().is_some_and(|name| {
        GLUE_CRATES.iter().any(|it| name.trim_start_matches('<').starts_with(it))
    });
    let mut frames = file.find_frames(address).ok();
    while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
        let name = frame
            .function
            .and_then(|function| Some(demangled(function.raw_name().ok()?.as_bytes())));
        place.functions.splice(..0, name.clone());
        // A closure may be inlined into the glue. The frames come innermost first.
        let source = frame.location.as_ref().and_then(|it| it.file);
        let is_ours = source.is_none_or(|path| GLUE_SOURCES.iter().any(|it| path.contains(it)));
        place.glue = if is_glue && is_ours { place.glue + usize::from(name.is_some()) } else { 0 };
        let line = frame
            .location
            .and_then(|it| Some(format!("{}:{}", printable(it.file?.as_bytes()), it.line?)));
        let is_foreign = |(line, _): &(String, String)| {
            FOREIGN_SOURCES.iter().any(|it| line.starts_with(it)) || line.contains(HIP_HEADERS)
        };
        if place.line.as_ref().is_none_or(is_foreign) {
            place.line = line.map(|line| (line, name.unwrap_or_default())).or(place.line);
        }
    }
    if place.functions.is_empty() {
        place.functions.extend(symbol);
        place.glue = is_glue.into();
    }
    place
}
