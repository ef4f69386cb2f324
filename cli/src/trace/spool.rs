//! The temporary file that holds records while the program runs.
//!
//! Time spent writing it is taken from the program wherever cores are few. A record differs
//! little from the last of its kind, so only the bits that changed in each word are kept, in the
//! least of four widths.

use aqlite_os_linux::probe::Record;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};

const BUFFER_BYTES: usize = 1 << 16;
/// A kind, two bits for each word's width, and the words.
const LONGEST: usize = 3 + size_of::<Record>();
const WIDTHS: [usize; 4] = [0, 2, 4, 8];

/// The last record of each kind.
type History = [[u64; 8]; 16];

pub struct Spool {
    file: File,
    history: History,
    buffer: Box<[u8; BUFFER_BYTES + LONGEST]>,
    used: usize,
    failure: Option<io::Error>,
}

impl Spool {
    pub fn new(file: File) -> Self {
        Self { file, history: History::default(), buffer: Box::new([0; _]), used: 0, failure: None }
    }

    /// A failure is kept for [`Spool::replay`], so that the program is not disturbed.
    #[inline]
    pub fn push(&mut self, record: &Record) {
        let (kind, words): (u8, [u64; 8]) = (record.kind % 16, zerocopy::transmute!(*record));
        let before = std::mem::replace(&mut self.history[usize::from(kind)], words);
        let place = &mut self.buffer[self.used..][..LONGEST];
        let (mut length, mut widths) = (3, 0u16);
        for (index, (word, before)) in words.into_iter().zip(before).enumerate() {
            let change = word ^ before;
            if change != 0 {
                let width = 1 + usize::from(change >> 16 != 0) + usize::from(change >> 32 != 0);
                place[length..length + 8].copy_from_slice(&change.to_le_bytes());
                (length, widths) = (length + WIDTHS[width], widths | (width as u16) << (2 * index));
            }
        }
        place[..3].copy_from_slice(&[kind, widths as u8, (widths >> 8) as u8]);
        self.used += length;
        if self.used >= BUFFER_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let bytes = &self.buffer[..std::mem::take(&mut self.used)];
        self.failure = self.failure.take().or_else(|| self.file.write_all(bytes).err());
    }

    /// Gives the records back, in order.
    pub fn replay(mut self) -> io::Result<impl Iterator<Item = io::Result<Record>>> {
        self.flush();
        self.failure.map_or_else(|| self.file.rewind(), Err)?;
        let (mut file, mut history) =
            (BufReader::with_capacity(BUFFER_BYTES, self.file), History::default());
        Ok(std::iter::from_fn(move || read(&mut file, &mut history).transpose()))
    }
}

fn read(file: &mut BufReader<File>, history: &mut History) -> io::Result<Option<Record>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut head = [0; 3];
    file.read_exact(&mut head)?;
    let (words, widths) =
        (&mut history[usize::from(head[0] % 16)], u16::from_le_bytes([head[1], head[2]]));
    for (index, word) in words.iter_mut().enumerate() {
        let mut change = [0; 8];
        file.read_exact(&mut change[..WIDTHS[usize::from(widths >> (2 * index) & 3)]])?;
        *word ^= u64::from_le_bytes(change);
    }
    Ok(Some(zerocopy::transmute!(*words)))
}
