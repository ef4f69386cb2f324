// Counts the bytes of a file, double-buffered through two streams.
//
// One stream fills a buffer from the file while the other counts the buffer before. An event joins
// each transfer to its kernel. The buffers themselves keep a transfer from overtaking the kernel
// that still reads them.

use aqlite_os_linux::stream::{Buffer, Event, Options, Stream};
use aqlite_os_linux::{Grid, Runtime};
use std::error::Error;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const BLOCK: usize = 4 << 20;
/// What one workgroup counts.
const CHUNK: usize = 128 << 10;
const GRID: Grid = Grid::new_1d((BLOCK / CHUNK) as u32, 1);

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Direct,
    Worker,
    Replay,
}

fn count(group: u32, bytes: &[u8], totals: &[AtomicU64]) {
    let mut counts = [0u64; 256];
    for &byte in bytes.chunks(CHUNK).nth(group as usize).unwrap_or_default() {
        counts[usize::from(byte)] += 1;
    }
    for (total, count) in totals.iter().zip(counts) {
        total.fetch_add(count, Relaxed);
    }
}

struct Source {
    file: File,
    /// Unknown for a pipe, or for a file that the kernel makes up as it is read.
    size: Option<u64>,
    offset: u64,
}

impl Source {
    fn open(path: &Path) -> std::io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let size = (metadata.is_file() && metadata.blocks() > 0).then_some(metadata.len());
        Ok(Self { file, size, offset: 0 })
    }

    /// Enqueues the transfer of the next block, and returns its event and length.
    fn upload(
        &mut self,
        stream: &Stream,
        buffer: &Buffer<u8>,
    ) -> Result<(Event, usize), Box<dyn Error>> {
        let Some(size) = self.size else {
            let mut bytes: Vec<u8> = Vec::with_capacity(BLOCK);
            (&self.file).take(BLOCK as u64).read_to_end(&mut bytes)?;
            return Ok((stream.write(buffer, &bytes)?, bytes.len()));
        };
        let len = (size - self.offset).min(BLOCK as u64) as usize;
        let event = stream.read_file(&buffer.slice(0..len)?, self.file.as_raw_fd(), self.offset)?;
        self.offset += len as u64;
        Ok((event, len))
    }
}

fn histogram(path: &Path, mode: Mode) -> Result<[u64; 256], Box<dyn Error>> {
    let (mut source, runtime, mut options) = (Source::open(path)?, Runtime::new()?, Options::new());
    options.worker = mode == Mode::Worker;
    let (upload, compute) = (runtime.stream_with(&options)?, runtime.stream_with(&options)?);
    let totals = compute.buffer::<u64>(256)?;
    let buffers = [upload.buffer::<u8>(BLOCK)?, upload.buffer::<u8>(BLOCK)?];

    let mut recordings = Vec::new();
    for buffer in buffers.iter().filter(|_| mode == Mode::Replay) {
        let mut recording = compute.recording(4096)?;
        let arguments = (buffer.read(), totals.atomic());
        let length = recording.launch(GRID, arguments, BLOCK, |group, (bytes, totals), &len| {
            count(group.id[0], &bytes[..len], totals);
        })?;
        recordings.push((recording, length));
    }

    let mut counted: [Option<Event>; 2] = [None; 2];
    for side in [0, 1].into_iter().cycle() {
        counted[side].map_or(Ok(()), |event| compute.wait(event))?;
        let (uploaded, len) = source.upload(&upload, &buffers[side])?;
        let wait_list = [uploaded.into()];
        let after_upload = compute.after(&wait_list);
        counted[side] = Some(match recordings.get_mut(side) {
            Some((recording, length)) => {
                recording.patch(length, len)?;
                after_upload.observed().replay(recording)?
            }
            None => {
                let arguments = (buffers[side].read(), totals.atomic());
                after_upload.observed().launch(GRID, arguments, move |group, (bytes, totals)| {
                    count(group.id[0], &bytes[..len], totals);
                })?
            }
        });
        if len < BLOCK {
            break;
        }
    }
    counted.into_iter().flatten().try_for_each(|event| compute.wait(event))?;
    let mut counts = [0; 256];
    compute.read(&totals, &mut counts)?;
    Ok(counts)
}

fn parse(arguments: &[OsString]) -> Option<(&Path, Mode)> {
    let (path, mode) = match arguments {
        [path] => (path, "direct"),
        [path, flag, mode] | [flag, mode, path] if flag == "--mode" => (path, mode.to_str()?),
        _ => return None,
    };
    let modes = [("direct", Mode::Direct), ("worker", Mode::Worker), ("replay", Mode::Replay)];
    Some((path.as_ref(), modes.into_iter().find(|(name, _)| *name == mode)?.1))
}

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let Some((path, mode)) = parse(&arguments) else {
        eprintln!("usage: histogram FILE [--mode direct|worker|replay]");
        return ExitCode::from(2);
    };
    let printed = histogram(path, mode).and_then(|counts| {
        let lines = counts.iter().enumerate().map(|(byte, count)| format!("{byte} {count}\n"));
        Ok(std::io::stdout().write_all(lines.collect::<String>().as_bytes())?)
    });
    match printed {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("histogram: {}: {error}", path.display());
            ExitCode::FAILURE
        }
    }
}
