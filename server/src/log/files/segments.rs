//! The segments of a log, as one sequence of frames: replayed first, and then written.

use std::collections::VecDeque;
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::segment::{Found, HEADER_BYTES, Kind, Segment};
use super::synced::{Synced, SyncedFile};
use crate::disk::{self, Context, DiskError};
use crate::log::frame::{Frame, Layout, Payload};

/// How far a segment is filled ahead with zeros, while its groups are small.
const MAX_SPARE_BYTES: u64 = 64 << 10;
/// How much of the buffer for a group is kept for the next one.
const KEPT_GROUP_BYTES: usize = 1 << 20;

/// A log that has been replayed, and can be written.
pub struct Segments {
    directory: PathBuf,
    incarnation: u64,
    /// The first sequence of each segment, oldest first. The last one is `active`'s.
    firsts: VecDeque<u64>,
    active: Segment,
    /// The sequence of the newest frame. Frames count from 1.
    pub end: u64,
    group: Vec<u8>,
    synced: SyncedFile,
}

/// A log that is being read from the oldest of the partitions' checkpoints.
pub struct Replay {
    directory: PathBuf,
    incarnation: u64,
    firsts: VecDeque<u64>,
    /// Which of those `segment` is.
    index: usize,
    segment: Segment,
    /// The rest of the group that was read last.
    group: (Bytes, Layout),
    /// The sequence of the frame that was read last.
    end: u64,
    /// Every partition has the frames up to this one.
    skip_until: u64,
    /// The log is known to have had the frames up to this one.
    durable: u64,
}

impl Replay {
    /// `checkpointed` runs from the oldest to the newest of the partitions' checkpoints.
    pub fn open(
        directory: &Path,
        incarnation: u64,
        checkpointed: RangeInclusive<u64>,
    ) -> Result<Self, DiskError> {
        let (oldest, newest) = checkpointed.into_inner();
        let (firsts, synced) = (list(directory)?, SyncedFile::read(directory, incarnation)?);
        if synced.segment > firsts.back().copied().unwrap_or(0) {
            return Err(missing(directory, synced.segment));
        }
        let index = firsts.iter().rposition(|&first| first <= oldest + 1).ok_or_else(|| {
            DiskError::damaged(directory, format!("no segment holds frame {}", oldest + 1))
        })?;
        Ok(Self {
            directory: directory.to_owned(),
            incarnation,
            segment: Segment::open(directory, incarnation, firsts[index])?,
            end: firsts[index].saturating_sub(1),
            firsts,
            index,
            group: (Bytes::new(), Layout::Current),
            skip_until: oldest,
            durable: newest.max(synced.sequence),
        })
    }

    /// The next frame that some partition lacks, or `None` at the end of the log.
    pub fn next(&mut self) -> Result<Option<Frame>, DiskError> {
        loop {
            let (frames, layout) = &mut self.group;
            while !frames.is_empty() {
                let frame = Frame::decode(frames, *layout);
                let frame = frame.map_err(|error| DiskError::damaged(&self.segment.path, error))?;
                self.end += 1;
                if self.end > self.skip_until {
                    return Ok(Some(frame));
                }
            }
            match (self.segment.read()?, self.firsts.get(self.index + 1)) {
                (Found::Frames(frames, layout), _) => self.group = (frames, layout),
                (_, Some(&next)) if next == self.end + 1 => {
                    self.segment = Segment::open(&self.directory, self.incarnation, next)?;
                    self.index += 1;
                }
                (Found::Continued, _) => return Err(missing(&self.directory, self.end + 1)),
                (Found::End, None) if self.end >= self.durable => return Ok(None),
                (Found::End, _) => {
                    let end = self.end;
                    let problem = format!(
                        "it ends early, at frame {end}, so acknowledged events are missing"
                    );
                    return Err(DiskError::damaged(&self.segment.path, problem));
                }
            }
        }
    }

    /// Once all is read: cuts off a torn tail, and returns the log ready for writing.
    pub fn finish(self) -> Result<Segments, DiskError> {
        let Self { directory, incarnation, firsts, segment: active, end, .. } = self;
        if let torn @ 1.. = active.torn_bytes()? {
            let path = active.path.display();
            tracing::warn!("cutting off {torn} bytes of {path}: a torn write after frame {end}");
        }
        active.truncate()?;
        active.seal(Kind::Seal);
        let (synced, group) = (SyncedFile::open(&directory, incarnation)?, Vec::new());
        let segments = Segments { directory, incarnation, firsts, active, end, group, synced };
        segments.record_synced();
        Ok(segments)
    }
}

fn missing(directory: &Path, first: u64) -> DiskError {
    DiskError::damaged(&Segment::path_in(directory, first), "it is missing")
}

impl Segments {
    /// Writes `frames` as one group, in a new segment if the active one has reached
    /// `segment_bytes`. After an error it can be tried again.
    pub fn write(&mut self, frames: &[Frame], segment_bytes: u64) -> Result<(), DiskError> {
        // A purge removes all that comes before its last frame, and only whole segments can go.
        let ends_purge = frames.iter().any(|frame| matches!(frame.payload, Payload::Scrub { .. }));
        if self.active.offset >= segment_bytes
            || (ends_purge && self.firsts.back() <= Some(&self.end))
        {
            let next = Segment::create(&self.directory, self.incarnation, self.end + 1)?;
            std::mem::replace(&mut self.active, next).seal(Kind::Continued);
            self.firsts.push_back(self.end + 1);
        }
        self.group.clear();
        self.group.resize(HEADER_BYTES, 0);
        frames.iter().for_each(|frame| frame.encode(&mut self.group));
        self.active.write(Kind::Frames, &mut self.group)?;
        let spare_bytes = MAX_SPARE_BYTES.min(segment_bytes / 2) as usize;
        if self.group.len() < spare_bytes / 4 {
            self.active.keep_spare(spare_bytes);
        }
        self.end += frames.len() as u64;
        if self.group.capacity() > 2 * KEPT_GROUP_BYTES.max(self.group.len()) {
            self.group = Vec::new();
        }
        Ok(())
    }

    /// Makes the group just written durable. After an error the log must not be used again: the
    /// kernel may have dropped the pages that it failed to write.
    pub fn sync(&mut self) -> Result<(), DiskError> {
        self.active.sync()?;
        self.active.seal(Kind::Seal);
        Ok(())
    }

    /// Records that every frame so far is durable, which it must be.
    pub fn record_synced(&self) {
        let segment = *self.firsts.back().expect("a log has a segment");
        self.synced.record(Synced { segment, sequence: self.end });
    }

    /// Removes the segments that hold nothing after `checkpointed`.
    pub fn trim(&mut self, checkpointed: u64) -> Result<(), DiskError> {
        while self.firsts.get(1).is_some_and(|&next| next <= checkpointed + 1) {
            let path = Segment::path_in(&self.directory, self.firsts[0]);
            fs::remove_file(&path).cannot("remove", &path)?;
            self.firsts.pop_front();
            // A purge promises that it is gone, even after a loss of power.
            disk::sync_parent(&path)?;
        }
        Ok(())
    }
}

fn list(directory: &Path) -> Result<VecDeque<u64>, DiskError> {
    let mut firsts = Vec::new();
    for entry in fs::read_dir(directory).cannot("read", directory)? {
        let name = entry.cannot("read", directory)?.file_name();
        firsts.extend(name.to_str().and_then(Segment::parse_name));
    }
    firsts.sort_unstable();
    Ok(firsts.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const INCARNATION: u64 = 7;

    /// A log's directory, within a temporary one for its job.
    struct Directory {
        path: PathBuf,
        _job: tempfile::TempDir,
    }

    impl Directory {
        fn path(&self) -> &Path {
            &self.path
        }

        /// As if a power loss had left no record of how far the log was synced.
        fn forget_synced(&self) {
            fs::write(SyncedFile::path_beside(&self.path), "").unwrap();
        }
    }

    /// A log of frames whose clocks are 1, 2, 3 and so on, a group for each.
    fn log_of(frames: i64, segment_bytes: u64) -> Directory {
        let job = tempfile::tempdir().unwrap();
        let directory = Directory { path: job.path().join("log"), _job: job };
        fs::create_dir(directory.path()).unwrap();
        Segment::create(directory.path(), INCARNATION, 1).unwrap();
        let (mut files, _) = recover(directory.path(), 0..=0).unwrap();
        for clock in 1..=frames {
            append(&mut files, clock, segment_bytes);
        }
        directory
    }

    fn append(files: &mut Segments, clock: i64, segment_bytes: u64) {
        let mut frame = Frame::default();
        frame.head.clock = clock;
        files.write(&[frame], segment_bytes).unwrap();
        files.sync().unwrap();
        files.record_synced();
    }

    fn recover(
        directory: &Path,
        checkpointed: RangeInclusive<u64>,
    ) -> Result<(Segments, Vec<i64>), DiskError> {
        let (mut replay, mut clocks) =
            (Replay::open(directory, INCARNATION, checkpointed)?, Vec::new());
        while let Some(frame) = replay.next()? {
            clocks.push(frame.head.clock);
        }
        Ok((replay.finish()?, clocks))
    }

    /// The only segment, without the zeros at its end.
    fn up_to_seal(directory: &Path) -> Vec<u8> {
        let mut bytes = fs::read(Segment::path_in(directory, 1)).unwrap();
        bytes.truncate(recover(directory, 0..=0).unwrap().0.active.offset as usize + HEADER_BYTES);
        bytes
    }

    #[test]
    fn a_tail_torn_at_any_byte_is_cut_off_and_the_log_goes_on() {
        let directory = log_of(3, u64::MAX);
        let path = Segment::path_in(directory.path(), 1);
        let whole = up_to_seal(directory.path());
        let group_bytes = (whole.len() - 28 - HEADER_BYTES) / 3;
        for (length, zeros) in (28..whole.len()).flat_map(|length| [(length, 0), (length, 500)]) {
            // Zeros in the place of zeros tear nothing.
            if zeros > 0 && whole[length] == 0 {
                continue;
            }
            fs::write(&path, [&whole[..length], &vec![0; zeros]].concat()).unwrap();
            directory.forget_synced();
            let (mut files, mut clocks) = recover(directory.path(), 0..=0).unwrap();
            assert_eq!(clocks, [1, 2, 3][..(length - 28) / group_bytes], "cut at {length}");
            append(&mut files, 9, u64::MAX);
            clocks.push(9);
            assert_eq!(recover(directory.path(), 0..=0).unwrap().1, clocks);
        }
    }

    #[test]
    fn a_log_that_is_cut_or_zeroed_from_any_synced_byte_is_damage_that_names_the_file() {
        let directory = log_of(3, u64::MAX);
        let path = Segment::path_in(directory.path(), 1);
        let whole = up_to_seal(directory.path());
        let groups = &whole[..whole.len() - HEADER_BYTES];
        for length in 0..=groups.iter().rposition(|byte| *byte != 0).unwrap() {
            for zeros in [0, whole.len() - length] {
                let cut = [&whole[..length], &vec![0; zeros]].concat();
                fs::write(&path, &cut).unwrap();
                let error = recover(directory.path(), 0..=0).err().expect("the loss is noticed");
                assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
                assert_eq!(fs::read(&path).unwrap(), cut, "a damaged file is left as it is");
            }
        }
    }

    #[test]
    fn a_missing_last_segment_is_noticed_though_the_one_before_does_not_lead_to_it() {
        let directory = log_of(1, 29);
        let [first, last] = [1, 2].map(|first| Segment::path_in(directory.path(), first));
        let (mut files, _) = recover(directory.path(), 0..=0).unwrap();
        let as_last = fs::read(&first).unwrap();
        append(&mut files, 2, 29);
        fs::write(first, as_last).unwrap();
        fs::remove_file(&last).unwrap();
        let error = recover(directory.path(), 0..=0).err().expect("the loss is noticed");
        assert!(error.to_string().contains(last.to_str().unwrap()), "{error}");
    }

    #[test]
    fn a_flipped_bit_in_anything_synced_is_damage_that_names_the_file() {
        let directory = log_of(3, u64::MAX);
        let path = Segment::path_in(directory.path(), 1);
        let whole = up_to_seal(directory.path());
        for offset in 0..whole.len() - HEADER_BYTES {
            let mut flipped = whole.clone();
            flipped[offset] ^= 0x10;
            fs::write(&path, &flipped).unwrap();
            let error = recover(directory.path(), 0..=0).err().expect("the damage is noticed");
            assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
            assert_eq!(fs::read(&path).unwrap(), flipped, "a damaged file is left as it is");
        }
    }

    #[test]
    fn a_missing_segment_is_noticed_wherever_it_was() {
        for first in 1..=3 {
            let directory = log_of(3, 29);
            fs::remove_file(Segment::path_in(directory.path(), first)).unwrap();
            assert!(recover(directory.path(), 0..=0).is_err(), "segment {first}");
        }
    }

    #[test]
    fn a_log_that_ends_before_a_checkpoint_is_damaged() {
        let error = recover(log_of(3, u64::MAX).path(), 1..=4).err().unwrap();
        assert!(error.to_string().contains("ends early"), "{error}");
    }

    #[test]
    fn trimming_keeps_every_frame_after_the_checkpoint() {
        let directory = log_of(5, 29);
        recover(directory.path(), 0..=0).unwrap().0.trim(3).unwrap();
        assert_eq!(list(directory.path()).unwrap(), [4, 5]);
        assert_eq!(recover(directory.path(), 3..=5).unwrap().1, [4, 5]);
    }
}
