//! Reads one file from a cursor, and knows whether it is still the file that the cursor was for.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use qstate_proto::codec;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::listing::{FileId, Stamp};
use crate::format::{Bookmark, Parser};
use crate::source::compression::{self, BLOCK_BYTES};
use crate::source::{Drained, Intake};

const HEAD_BYTES: usize = 256;
const TAIL_BYTES: usize = 1024;
/// How much of two files is compared, to tell whether one is a copy of the other.
const COMPARED_BYTES: u64 = 256 << 10;
/// A file with no record in this many blocks gives the router its turn back all the same.
const MAX_BLOCKS_AT_ONCE: usize = 64;

/// A file split's mark. Contents are fingerprinted after decompression, so a log is still known
/// once rotation has compressed it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub bookmark: Bookmark,
    /// Version 1 has the file's first bytes here. Now their fingerprint follows the cursor.
    version_1_head: Vec<u8>,
    #[serde(skip)]
    head: Fingerprint,
    /// A hash of the bytes just before the bookmark.
    tail: u64,
    /// Where the file was last seen. These are only hints.
    pub path: String,
    pub id: FileId,
    /// The file as it was when it was read to its end, if it has been.
    pub read_to_end: Option<Stamp>,
}

impl Cursor {
    pub fn encode(&self) -> Vec<u8> {
        let mut encoded = Vec::new();
        codec::encode(&(self, &self.head), &mut encoded);
        encoded
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, codec::Malformed> {
        let (mut cursor, rest) = codec::decode::<Self>(bytes)?;
        let raw = std::mem::take(&mut cursor.version_1_head);
        cursor.head = if rest.is_empty() { Fingerprint::of(&raw) } else { codec::decode(rest)?.0 };
        Ok(cursor)
    }
}

/// Stands for a file's first bytes. Those are someone's data, which a purge could not take out of a mark.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Fingerprint {
    length: usize,
    /// Of the bytes up to the end of each line, and of all.
    hashes: Vec<u64>,
}

impl Fingerprint {
    fn of(head: &[u8]) -> Self {
        let ends = memchr::memchr2_iter(b'\n', b'\r', head).map(|at| at + 1).chain([head.len()]);
        Self { length: head.len(), hashes: ends.map(|end| xxh3_64(&head[..end])).collect() }
    }

    /// Whether `head` starts with those bytes, or is their first lines.
    fn fits(&self, head: &[u8]) -> bool {
        let shared = &head[..head.len().min(self.length)];
        shared.is_empty() || self.hashes.contains(&xxh3_64(shared))
    }
}

/// How a file's contents compare with what a cursor has seen.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Likeness {
    /// It has all that the cursor has seen.
    Same,
    /// It begins alike, and ends before the cursor.
    Shorter,
    Different,
}

/// A file's contents, from some offset on.
pub struct FileStream {
    file: Arc<File>,
    stream: Box<dyn BufRead + Send>,
    is_compressed: bool,
    head: Vec<u8>,
    /// The bytes that end at `offset`, back to at least a tail's length before the bookmark.
    recent: Vec<u8>,
    offset: u64,
}

impl FileStream {
    /// The contents from `cursor` on, which are of use only if they are the [`Likeness::Same`].
    pub fn open(file: &Arc<File>, cursor: &Cursor) -> io::Result<(Self, Likeness)> {
        let stream_from = |offset| {
            (&**file).seek(SeekFrom::Start(offset))?;
            io::Result::Ok(BufReader::with_capacity(BLOCK_BYTES, file.clone()))
        };
        let mut start = stream_from(0)?;
        let is_compressed = compression::is_compressed(start.fill_buf()?);
        let mut head = Vec::new();
        compression::decompressed(start)?.take(HEAD_BYTES as u64).read_to_end(&mut head)?;

        let offset = cursor.bookmark.offset;
        let tail_start = offset.saturating_sub(TAIL_BYTES as u64);
        let (stream, recent) = (Box::new(io::empty()), Vec::new());
        let mut contents = Self { file: file.clone(), stream, is_compressed, head, recent, offset };
        if !cursor.head.fits(&contents.head) {
            return Ok((contents, Likeness::Different));
        }
        if is_compressed {
            contents.stream = compression::decompressed(stream_from(0)?)?;
            io::copy(&mut (&mut contents.stream).take(tail_start), &mut io::sink())?;
        } else {
            contents.stream = Box::new(stream_from(tail_start)?);
        }
        (&mut contents.stream).take(offset - tail_start).read_to_end(&mut contents.recent)?;
        let likeness = if (contents.recent.len() as u64) < offset - tail_start
            || contents.head.len() < cursor.head.length
        {
            Likeness::Shorter
        } else if offset == 0 || xxh3_64(&contents.recent) == cursor.tail {
            Likeness::Same
        } else {
            Likeness::Different
        };
        Ok((contents, likeness))
    }

    /// The cursor of a split that starts with this file.
    pub fn first_cursor(&self) -> Cursor {
        Cursor { head: Fingerprint::of(&self.head), ..Cursor::default() }
    }

    /// Whether the file still has what was last read from it. If not it was truncated, and what
    /// now follows does not continue it.
    fn is_intact(&self) -> bool {
        let tail = &self.recent[self.recent.len().saturating_sub(TAIL_BYTES)..];
        let mut now = vec![0; tail.len()];
        self.is_compressed
            || self.file.read_exact_at(&mut now, self.offset - tail.len() as u64).is_ok()
                && now == tail
    }
}

/// Whether `file` starts with the contents of `copy`.
pub fn starts_with(file: &File, copy: &File) -> io::Result<bool> {
    // Every generation of a log may start with more zeros than are compared, so those are counted.
    let start_of = |mut file: &File| {
        file.rewind()?;
        let mut contents = compression::decompressed(BufReader::with_capacity(BLOCK_BYTES, file))?;
        let (mut zeros, mut start) = (0, Vec::new());
        while let run @ 1.. = contents.fill_buf()?.iter().take_while(|byte| **byte == 0).count() {
            contents.consume(run);
            zeros += run;
        }
        contents.take(COMPARED_BYTES).read_to_end(&mut start)?;
        io::Result::Ok((zeros, start))
    };
    let ((zeros, start), (zeros_of_copy, start_of_copy)) = (start_of(file)?, start_of(copy)?);
    Ok(start_of_copy.is_empty() || (zeros == zeros_of_copy && start.starts_with(&start_of_copy)))
}

/// Why a reader stopped.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stopped {
    /// It has more.
    Midway,
    AtEnd,
    Truncated,
}

pub struct FileReader {
    contents: FileStream,
    parser: Parser,
    /// The file may grow, so its last line is not whole until it has a newline.
    is_growing: bool,
    is_at_end: bool,
}

impl FileReader {
    pub fn new(contents: FileStream, parser: Parser, is_followed: bool) -> Self {
        let is_growing = is_followed && !contents.is_compressed;
        Self { contents, parser, is_growing, is_at_end: false }
    }

    /// Gives `intake` the next records. Even after an error, [`Self::update`] covers those given.
    pub fn read(&mut self, intake: &mut dyn Intake) -> io::Result<Stopped> {
        for _ in 0..MAX_BLOCKS_AT_ONCE {
            match intake.drain(&mut self.parser).map_err(io::Error::other)? {
                Drained::Full => break,
                Drained::Parser if self.is_at_end => return Ok(Stopped::AtEnd),
                Drained::Parser => {}
            }
            let length = self.contents.stream.fill_buf()?.len();
            // After the read and not before it, or a truncation could come between the two.
            if !self.contents.is_intact() {
                return Ok(Stopped::Truncated);
            }
            self.is_at_end = length == 0;
            match (self.is_at_end, self.is_growing) {
                (true, true) => self.parser.pause(),
                (true, false) => self.parser.close(),
                (false, _) => self.take_block()?,
            }
        }
        Ok(Stopped::Midway)
    }

    fn take_block(&mut self) -> io::Result<()> {
        let FileStream { stream, recent, offset, .. } = &mut self.contents;
        let needed = (*offset - self.parser.offset()) as usize + TAIL_BYTES;
        recent.drain(..recent.len().saturating_sub(needed));
        let block = stream.fill_buf()?;
        let length = block.len();
        self.parser.push(block);
        recent.extend_from_slice(block);
        *offset += length as u64;
        stream.consume(length);
        Ok(())
    }

    /// Moves `cursor` past the records that have been given out.
    pub fn update(&self, cursor: &mut Cursor) {
        let FileStream { recent, offset, head, .. } = &self.contents;
        cursor.bookmark = self.parser.bookmark();
        let before = &recent[..recent.len() - (offset - cursor.bookmark.offset) as usize];
        cursor.tail = xxh3_64(&before[before.len().saturating_sub(TAIL_BYTES)..]);
        cursor.head = Fingerprint::of(head);
    }
}
