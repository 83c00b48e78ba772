//! Reads one file from a cursor, and knows whether it is still the file that the cursor was for.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use qstate_proto::codec;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::listing::{FileId, Listed, Stamp};
use crate::format::{Bookmark, Parser, RandomAccess};
use crate::source::compression::{self, BLOCK_BYTES};
use crate::source::reader::{CHANGED, Contents, Reader};

const HEAD_BYTES: usize = 256;
const TAIL_BYTES: usize = 1024;
/// How much of two files is compared, to tell whether one is a copy of the other.
const COMPARED_BYTES: u64 = 256 << 10;

/// A file split's mark. Contents are fingerprinted after decompression, so a log is still known
/// once rotation has compressed it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub bookmark: Bookmark,
    /// Version 1 has the file's first bytes here. Now their fingerprint follows the cursor.
    version_1_head: Vec<u8>,
    #[serde(skip)]
    head: Fingerprint,
    #[serde(skip)]
    digest: Option<Digest>,
    /// A hash of the bytes just before the bookmark.
    tail: u64,
    /// Where the file was last seen. These are only hints.
    pub path: String,
    pub id: FileId,
    /// The file as it was when it was read to its end, if it has been.
    pub read_to_end: Option<Stamp>,
}

impl Cursor {
    pub fn rewound(self) -> Self {
        Self { bookmark: Bookmark::default(), tail: 0, read_to_end: None, ..self }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut encoded = Vec::new();
        codec::encode(&(self, &self.head, &self.digest), &mut encoded);
        encoded
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, codec::Malformed> {
        let (mut cursor, rest) = codec::decode::<Self>(bytes)?;
        let raw = std::mem::take(&mut cursor.version_1_head);
        (cursor.head, cursor.digest) =
            if rest.is_empty() { (Fingerprint::of(&raw), None) } else { codec::decode(rest)?.0 };
        Ok(cursor)
    }
}

impl Reader<FileStream> {
    /// Moves `cursor` past the records that have been given out.
    pub fn update(&self, cursor: &mut Cursor) {
        cursor.bookmark = self.bookmark();
        cursor.tail = xxh3_64(&self.contents.tail_before(cursor.bookmark.offset));
        (cursor.head, cursor.digest) = (Fingerprint::of(&self.contents.head), self.contents.digest);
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

/// Stands for all of a Parquet file. Two of those can differ in nothing but some values in the middle.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Digest {
    hash: u64,
    /// The file that it was taken of, which need not be hashed again while it stays so.
    of: Option<(FileId, Stamp)>,
}

impl Digest {
    fn of(file: &Arc<File>, known: Option<Self>) -> io::Result<Self> {
        let of = Listed::new(PathBuf::new(), &file.metadata()?).map(|it| (it.id, it.stamp));
        if let Some(known) = known.filter(|it| it.of == of) {
            return Ok(known);
        }
        let mut hasher = Xxh3::new();
        io::copy(&mut BufReader::with_capacity(BLOCK_BYTES, At(file.clone(), 0)), &mut hasher)?;
        Ok(Self { hash: hasher.digest(), of })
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
    digest: Option<Digest>,
    /// The blocks that end at `offset`, back to at least a tail's length before the bookmark.
    recent: VecDeque<Bytes>,
    offset: u64,
}

impl FileStream {
    /// The contents from `cursor` on, which are of use only if they are the [`Likeness::Same`].
    pub fn open(file: &Arc<File>, cursor: &Cursor) -> io::Result<(Self, Likeness)> {
        let stream_from = |offset| BufReader::with_capacity(BLOCK_BYTES, At(file.clone(), offset));
        let mut start = stream_from(0);
        let is_compressed = compression::is_compressed(start.fill_buf()?);
        let mut head = Vec::new();
        compression::decompressed(start)?.take(HEAD_BYTES as u64).read_to_end(&mut head)?;

        let offset = cursor.bookmark.offset;
        let tail_start = offset.saturating_sub(TAIL_BYTES as u64);
        let (stream, recent) = (Box::new(io::empty()), VecDeque::new());
        let mut contents =
            Self { file: file.clone(), stream, is_compressed, head, digest: None, recent, offset };
        if !cursor.head.fits(&contents.head) {
            return Ok((contents, Likeness::Different));
        }
        if is_compressed {
            contents.stream = compression::decompressed(stream_from(0))?;
            io::copy(&mut (&mut contents.stream).take(tail_start), &mut io::sink())?;
        } else {
            contents.stream = Box::new(stream_from(tail_start));
        }
        let mut tail = Vec::new();
        (&mut contents.stream).take(offset - tail_start).read_to_end(&mut tail)?;
        let likeness = if (tail.len() as u64) < offset - tail_start
            || contents.head.len() < cursor.head.length
        {
            Likeness::Shorter
        } else if offset == 0 || xxh3_64(&tail) == cursor.tail && contents.fits(cursor.digest)? {
            Likeness::Same
        } else {
            Likeness::Different
        };
        contents.recent.push_back(tail.into());
        Ok((contents, likeness))
    }

    fn fits(&mut self, digest: Option<Digest>) -> io::Result<bool> {
        self.digest = digest.map(|_| Digest::of(&self.file, digest)).transpose()?;
        Ok(self.digest.map(|it| it.hash) == digest.map(|it| it.hash))
    }

    /// The cursor of a split that starts with this file.
    pub fn first_cursor(&self) -> Cursor {
        Cursor { head: Fingerprint::of(&self.head), ..Cursor::default() }
    }

    /// Whether the file still has what was last read from it. If not it was truncated, and what
    /// now follows does not continue it.
    fn is_intact(&self) -> bool {
        let tail = self.tail_before(self.offset);
        let mut now = vec![0; tail.len()];
        self.is_compressed
            || self.file.read_exact_at(&mut now, self.offset - tail.len() as u64).is_ok()
                && now == tail
    }

    /// The bytes that end at `offset`, which is the bookmark's or later.
    fn tail_before(&self, offset: u64) -> Vec<u8> {
        let (mut to_skip, mut parts, mut wanted) =
            ((self.offset - offset) as usize, Vec::new(), TAIL_BYTES);
        for block in self.recent.iter().rev() {
            let end = block.len().saturating_sub(to_skip);
            parts.push(&block[end.saturating_sub(wanted)..end]);
            (to_skip, wanted) = (to_skip.saturating_sub(block.len()), wanted.saturating_sub(end));
        }
        parts.reverse();
        parts.concat()
    }

    /// Starts to read it with `parser`, which stands at the cursor that it was opened for.
    pub fn read_with(mut self, mut parser: Parser, is_followed: bool) -> io::Result<Reader<Self>> {
        let whole = Arc::new(LocalFile::new(self.file.clone())?);
        let mut start = compression::decompressed(BufReader::new(At(self.file.clone(), 0)))?;
        parser.inspect(&mut start, (!self.is_compressed).then(|| whole.clone() as _))?;
        if !parser.takes_pushes() {
            // Its bookmarks are at its end.
            self.digest = Some(Digest::of(&self.file, self.digest)?);
            let length = TAIL_BYTES.min(whole.length() as usize);
            self.recent = [whole.read_at(whole.length() - length as u64, length)?].into();
            self.offset = whole.length();
        }
        let is_growing = is_followed && !self.is_compressed;
        Ok(Reader::new(self, parser, is_growing))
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

impl Contents for FileStream {
    fn next_block(&mut self, bookmark_offset: u64) -> io::Result<Option<Bytes>> {
        let mut block = vec![0; 2 * BLOCK_BYTES];
        let length = self.stream.read(&mut block)?;
        // After the read and not before it, or a truncation could come between the two.
        if !self.is_intact() {
            return Ok(None);
        }
        let kept: usize = self.recent.iter().map(Bytes::len).sum();
        let mut spare = kept.saturating_sub((self.offset - bookmark_offset) as usize + TAIL_BYTES);
        while let Some(oldest) = self.recent.pop_front_if(|oldest| oldest.len() <= spare) {
            spare -= oldest.len();
        }
        block.truncate(length);
        let block = Bytes::from(block.into_boxed_slice());
        self.recent.push_back(block.clone());
        self.offset += length as u64;
        Ok(Some(block))
    }
}

/// A file that can be read at any place, for as long as it does not change.
pub struct LocalFile {
    file: Arc<File>,
    /// Its length, and when it was written.
    stamp: (u64, SystemTime),
}

impl LocalFile {
    pub fn new(file: Arc<File>) -> io::Result<Self> {
        Ok(Self { stamp: stamp_of(&file)?, file })
    }
}

fn stamp_of(file: &File) -> io::Result<(u64, SystemTime)> {
    file.metadata().and_then(|it| Ok((it.len(), it.modified()?)))
}

impl RandomAccess for LocalFile {
    fn length(&self) -> u64 {
        self.stamp.0
    }

    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; length];
        let read = self.file.read_exact_at(&mut bytes, offset);
        if stamp_of(&self.file)? != self.stamp {
            return Err(io::Error::other(CHANGED));
        }
        read.map(|()| bytes.into())
    }
}

/// A file from some offset on, with no effect on where other readers of it are.
struct At(Arc<File>, u64);

impl Read for At {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(out, self.1).inspect(|length| self.1 += *length as u64)
    }
}
