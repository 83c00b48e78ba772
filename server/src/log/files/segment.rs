//! One file of a log.
//!
//! ```text
//! segment   "QSTATLOG", version: u32, incarnation: u64, first sequence: u64; groups; a seal; zeros
//! group     header, then frames end to end: all that one sync made durable
//! header    kind: u32, length: u32, checksum of the frames: u32, checksum of the header: u32
//! seal      a header with no frames, which the next group overwrites
//! ```
//!
//! The version is that of this layout. How a group's frames are encoded is told by its kind.
//!
//! Integers are little-endian and checksums are CRC-32. A header's checksum also covers the
//! incarnation, the first sequence and its own offset, so users' data cannot pass for one.
//!
//! Nothing is written past a group until that group is synced. So a bad group with a good header
//! anywhere after it was once whole, and is damaged. The seal is there to give the newest group such
//! a header. A bad group with none is a write that a crash tore, unless [`super::synced`] says that
//! it was synced.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::disk::{self, Context, DiskError};
use crate::log::frame::Layout;

const MAGIC: &[u8; 8] = b"QSTATLOG";
const VERSION: u32 = 1;
const PREAMBLE_BYTES: usize = 28;
pub const HEADER_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Version1Frames = 0x5153_0001,
    Seal = 0x5153_0002,
    /// A seal that says that the log goes on in another segment.
    Continued = 0x5153_0003,
    Frames = 0x5153_0004,
}

/// What is found where a group may start.
pub enum Found {
    Frames(Bytes, Layout),
    /// A seal, a torn write or the end of the file.
    End,
    Continued,
}

pub struct Segment {
    file: File,
    pub path: PathBuf,
    preamble: [u8; PREAMBLE_BYTES],
    /// Where the next group is read or written.
    pub offset: u64,
    /// Where the zeros that this process has written end.
    spare_until: u64,
}

impl Segment {
    /// A segment is named by the sequence of its `first` frame.
    pub fn path_in(directory: &Path, first: u64) -> PathBuf {
        directory.join(format!("{first:020}.log"))
    }

    /// The first sequence of the segment with this file name.
    pub fn parse_name(name: &str) -> Option<u64> {
        name.strip_suffix(".log").filter(|digits| digits.len() == 20)?.parse().ok()
    }

    pub fn create(directory: &Path, incarnation: u64, first: u64) -> Result<Self, DiskError> {
        let path = Self::path_in(directory, first);
        disk::replace_file(&path, &preamble(incarnation, first))?;
        Self::open(directory, incarnation, first)
    }

    pub fn open(directory: &Path, incarnation: u64, first: u64) -> Result<Self, DiskError> {
        let path = Self::path_in(directory, first);
        let file = File::options().read(true).write(true).open(&path).cannot("open", &path)?;
        let preamble = preamble(incarnation, first);
        let segment = Self { file, path, preamble, offset: PREAMBLE_BYTES as u64, spare_until: 0 };
        let found = segment.read_at(0, PREAMBLE_BYTES)?.unwrap_or_default();
        if found == preamble {
            return Ok(segment);
        }
        let version = found.strip_prefix(MAGIC).and_then(|rest| rest.first_chunk());
        Err(match version.map(|version| u32::from_le_bytes(*version)) {
            Some(found) if found > VERSION => DiskError::Newer { path: segment.path, found },
            _ => DiskError::damaged(&segment.path, "it is not this part of this job's log"),
        })
    }

    /// Reads what is at [`Self::offset`], and moves past it if it is frames, which are then durable.
    pub fn read(&mut self) -> Result<Found, DiskError> {
        match self.header_at(self.offset)? {
            Some((Kind::Seal, ..)) => return Ok(Found::End),
            Some((Kind::Continued, ..)) => return Ok(Found::Continued),
            Some((kind @ (Kind::Frames | Kind::Version1Frames), length, checksum)) => {
                let frames = self.read_at(self.offset + HEADER_BYTES as u64, length)?;
                if let Some(frames) = frames.filter(|frames| crc32fast::hash(frames) == checksum) {
                    let end = self.offset + (HEADER_BYTES + length) as u64;
                    if self.header_at(end)?.is_none() {
                        // No later header shows that it was synced. If that failed, it is only in the
                        // page cache, where no sync finds it until it is written again.
                        self.write(kind, &mut [&[0; HEADER_BYTES], &*frames].concat())?;
                        self.sync()?;
                    }
                    self.offset = end;
                    let layout =
                        if kind == Kind::Frames { Layout::Current } else { Layout::Version1 };
                    return Ok(Found::Frames(frames.into(), layout));
                }
            }
            None => {}
        }
        if self.has_later_header()? {
            let problem = format!("the frames at byte {} fail their checksum", self.offset);
            return Err(DiskError::damaged(&self.path, problem));
        }
        Ok(Found::End)
    }

    fn header_at(&self, offset: u64) -> Result<Option<(Kind, usize, u32)>, DiskError> {
        let header = self.read_at(offset, HEADER_BYTES)?;
        Ok(header.and_then(|header| self.parse_header(&header, offset)))
    }

    fn has_later_header(&self) -> Result<bool, DiskError> {
        let rest = self.rest()?;
        let mut headers = (self.offset..).zip(rest.windows(HEADER_BYTES)).skip(1);
        Ok(headers.any(|(offset, header)| self.parse_header(header, offset).is_some()))
    }

    /// How much follows the last group, unless that is only a seal and zeros.
    pub fn torn_bytes(&self) -> Result<usize, DiskError> {
        let rest = self.rest()?;
        let is_sealed = rest.split_at_checked(HEADER_BYTES).is_some_and(|(header, spare)| {
            matches!(self.parse_header(header, self.offset), Some((Kind::Seal, ..)))
                && spare.iter().all(|byte| *byte == 0)
        });
        Ok(if is_sealed { 0 } else { rest.len() })
    }

    /// All that follows [`Self::offset`].
    fn rest(&self) -> Result<Vec<u8>, DiskError> {
        let end = self.file.metadata().cannot("read", &self.path)?.len();
        let length = end.saturating_sub(self.offset) as usize;
        Ok(self.read_at(self.offset, length)?.unwrap_or_default())
    }

    /// Writes `group`, which is room for a header and then frames. It can be tried again.
    pub fn write(&mut self, kind: Kind, group: &mut [u8]) -> Result<(), DiskError> {
        let (header, frames) = group.split_at_mut(HEADER_BYTES);
        header.copy_from_slice(&self.header(kind, frames));
        self.write_here(group)?;
        self.offset += group.len() as u64;
        Ok(())
    }

    /// Writes zeros past the last group, unless a seal still fits in those written before. The next
    /// groups overwrite them, and their syncs take far less, since the file's length need not be synced.
    pub fn keep_spare(&mut self, bytes: usize) {
        if self.offset + HEADER_BYTES as u64 > self.spare_until {
            // They only save time, so it is no error if the disk has no room for them.
            let _ = self.write_here(&vec![0; bytes]);
            self.spare_until = self.offset + bytes as u64;
        }
    }

    pub fn sync(&self) -> Result<(), DiskError> {
        disk::sync(&self.file, &self.path)
    }

    /// Records that the groups so far are synced, which they must be. The log is right without a seal,
    /// so a failure to write one is no error.
    pub fn seal(&self, kind: Kind) {
        let _ = self.write_here(&self.header(kind, &[]));
    }

    /// Cuts off whatever follows [`Self::offset`], durably.
    pub fn truncate(&self) -> Result<(), DiskError> {
        self.file.set_len(self.offset).cannot("truncate", &self.path)?;
        self.sync()
    }

    fn write_here(&self, bytes: &[u8]) -> Result<(), DiskError> {
        disk::write_at(&self.file, &self.path, self.offset, bytes)
    }

    /// `None` if the file ends too soon.
    fn read_at(&self, offset: u64, length: usize) -> Result<Option<Vec<u8>>, DiskError> {
        let mut bytes = vec![0; length];
        match self.file.read_exact_at(&mut bytes, offset) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Ok(None),
            result => result.map(|()| Some(bytes)).cannot("read", &self.path),
        }
    }

    fn header(&self, kind: Kind, frames: &[u8]) -> [u8; HEADER_BYTES] {
        let length = u32::try_from(frames.len()).expect("the log's lag bounds a group");
        let words = [kind as u32, length, crc32fast::hash(frames)];
        let mut header = [0; HEADER_BYTES];
        header[..12].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        let checksum = self.header_checksum(&header[..12], self.offset);
        header[12..].copy_from_slice(&checksum.to_le_bytes());
        header
    }

    /// The kind, and the length and checksum of the frames.
    fn parse_header(&self, header: &[u8], offset: u64) -> Option<(Kind, usize, u32)> {
        let words = <[[u8; 4]; 4]>::try_from(header.as_chunks().0).ok()?;
        let [kind, length, frames_checksum, checksum] = words.map(u32::from_le_bytes);
        let kinds = [Kind::Frames, Kind::Version1Frames, Kind::Seal, Kind::Continued];
        let kind = kinds.into_iter().find(|known| *known as u32 == kind)?;
        let is_whole = checksum == self.header_checksum(&header[..12], offset);
        is_whole.then_some((kind, length as usize, frames_checksum))
    }

    fn header_checksum(&self, words: &[u8], offset: u64) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.preamble);
        hasher.update(&offset.to_le_bytes());
        hasher.update(words);
        hasher.finalize()
    }
}

fn preamble(incarnation: u64, first: u64) -> [u8; PREAMBLE_BYTES] {
    let fields: [&[u8]; 4] =
        [MAGIC, &VERSION.to_le_bytes(), &incarnation.to_le_bytes(), &first.to_le_bytes()];
    fields.concat().try_into().expect("the fields add up to a preamble")
}
