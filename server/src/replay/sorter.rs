//! Sorts entries by a number, keeping the order of equals. What does not fit in memory goes to files, as sorted runs.
//!
//! ```text
//! run    for each entry its number in 8 bytes, its length in 4, and its bytes
//! ```

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

const HEAD_BYTES: usize = 12;
const BUFFER_BYTES: usize = 64 << 10;
const BLOCKS_AHEAD: usize = 8;
/// So many runs of one size are merged into one, so that their buffers and open files stay few.
const FAN_IN: usize = 100;
/// More is no quicker, since it sorts outside the processor's caches.
const MAX_BYTES: usize = 16 << 20;

pub struct Sorter {
    directory: PathBuf,
    max_bytes: usize,
    bytes: Vec<u8>,
    /// Each entry's number, and its start and length in `bytes`.
    index: Vec<(i64, u32, u32)>,
    /// Oldest first, each with how many merges it has been through.
    runs: Vec<(u32, File)>,
    len: u64,
}

impl Sorter {
    pub fn new(directory: &Path, max_bytes: usize) -> Self {
        let (bytes, index, runs, len) = Default::default();
        Self {
            directory: directory.into(),
            max_bytes: max_bytes.min(MAX_BYTES),
            bytes,
            index,
            runs,
            len,
        }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Leaves an empty one in its place.
    pub fn take(&mut self) -> Self {
        let empty = Self::new(&self.directory, self.max_bytes);
        std::mem::replace(self, empty)
    }

    #[inline]
    pub fn push(&mut self, number: i64, entry: &[u8]) -> io::Result<()> {
        self.index.push((number, self.bytes.len() as u32, entry.len() as u32));
        self.bytes.extend_from_slice(entry);
        self.len += 1;
        if self.bytes.len() + size_of_val(&*self.index) < self.max_bytes {
            Ok(())
        } else {
            self.spill()
        }
    }

    fn spill(&mut self) -> io::Result<()> {
        self.index.sort_unstable();
        let mut run = self.new_run()?;
        for (number, start, length) in self.index.drain(..) {
            write_entry(&mut run, number, &self.bytes[start as usize..][..length as usize])?;
        }
        self.bytes.clear();
        self.runs.push((0, run.into_inner()?));
        while let Some(&[(level, _), .., (last, _)]) = self.runs.last_chunk::<FAN_IN>()
            && level == last
        {
            let mut run = self.new_run()?;
            let mut all = Merge::of(self.runs.split_off(self.runs.len() - FAN_IN))?;
            while let block @ [_, ..] = &all.next_block()?[..] {
                run.write_all(block)?;
            }
            self.runs.push((level + 1, run.into_inner()?));
        }
        Ok(())
    }

    fn new_run(&self) -> io::Result<BufWriter<File>> {
        Ok(BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile_in(&self.directory)?))
    }

    /// Another thread does the merging, and stays a few blocks ahead.
    pub fn into_sorted(mut self) -> io::Result<Sorted> {
        let (sender, blocks) = mpsc::sync_channel(BLOCKS_AHEAD);
        thread::Builder::new().name("merger".into()).spawn(move || {
            let merge = self.spill().and_then(|()| Merge::of(std::mem::take(&mut self.runs)));
            drop(self);
            let sent = merge.and_then(|mut merge| {
                while sender.send(Ok(merge.next_block()?)).is_ok() {}
                Ok(())
            });
            let _ = sent.map_err(|error| sender.send(Err(error)));
        })?;
        Ok(Sorted { blocks, block: Vec::new(), at: 0 })
    }
}

#[inline]
fn write_entry(run: &mut impl Write, number: i64, entry: &[u8]) -> io::Result<()> {
    run.write_all(&number.to_le_bytes())?;
    run.write_all(&(entry.len() as u32).to_le_bytes())?;
    run.write_all(entry)
}

/// The number and the length at the start of an entry.
#[inline]
fn split_head(head: &[u8; HEAD_BYTES]) -> (i64, usize) {
    let [number @ .., a, b, c, d] = *head;
    (i64::from_le_bytes(number), u32::from_le_bytes([a, b, c, d]) as usize)
}

struct Merge {
    /// Each with the head of its next entry.
    runs: Vec<(BufReader<File>, [u8; HEAD_BYTES])>,
    /// The number of each of those, and its run.
    next: BinaryHeap<Reverse<(i64, usize)>>,
}

/// The number of the run's next entry, unless it has ended.
#[inline]
fn advance((run, head): &mut (BufReader<File>, [u8; HEAD_BYTES])) -> io::Result<Option<i64>> {
    match run.read_exact(head) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        read => read.map(|()| Some(split_head(head).0)),
    }
}

impl Merge {
    fn of(files: Vec<(u32, File)>) -> io::Result<Self> {
        let (mut runs, mut next) = (Vec::new(), BinaryHeap::new());
        for (index, (_, mut file)) in files.into_iter().enumerate() {
            file.rewind()?;
            runs.push((BufReader::with_capacity(BUFFER_BYTES, file), [0; HEAD_BYTES]));
            next.extend(advance(&mut runs[index])?.map(|number| Reverse((number, index))));
        }
        Ok(Self { runs, next })
    }

    /// Whole entries, as a run has them. It is empty at the end.
    fn next_block(&mut self) -> io::Result<Vec<u8>> {
        let mut block = Vec::with_capacity(2 * BUFFER_BYTES);
        while let Some(mut least) = self.next.peek_mut().filter(|_| block.len() < BUFFER_BYTES) {
            let (run, start) = (&mut self.runs[least.0.1], block.len() + HEAD_BYTES);
            block.extend_from_slice(&run.1);
            block.resize(start + split_head(&run.1).1, 0);
            run.0.read_exact(&mut block[start..])?;
            match advance(run)? {
                Some(number) => least.0.0 = number,
                None => _ = PeekMut::pop(least),
            }
        }
        Ok(block)
    }
}

pub struct Sorted {
    blocks: mpsc::Receiver<io::Result<Vec<u8>>>,
    block: Vec<u8>,
    at: usize,
}

impl Sorted {
    pub fn next(&mut self) -> io::Result<Option<(i64, &[u8])>> {
        self.next_below(i64::MAX)
    }

    /// The next entry, if its number is below `end`.
    #[inline]
    pub fn next_below(&mut self, end: i64) -> io::Result<Option<(i64, &[u8])>> {
        if self.at == self.block.len() {
            (self.block, self.at) = (self.blocks.recv().map_err(io::Error::other)??, 0);
        }
        let Some((head, rest)) = self.block[self.at..].split_first_chunk() else { return Ok(None) };
        let (number, length) = split_head(head);
        Ok((number < end).then(|| {
            self.at += HEAD_BYTES + length;
            (number, &rest[..length])
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equals_keep_their_order_through_runs_and_merges_of_runs() {
        let (directory, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let mut all =
            Vec::from_iter((0..3000u32).map(|it| (rng.i64(-20..20), it.to_be_bytes().to_vec())));
        let mut sorter = Sorter::new(directory.path(), 100);
        all.iter().for_each(|(number, entry)| sorter.push(*number, entry).unwrap());
        let mut sorted = sorter.into_sorted().unwrap();
        all.sort();
        assert!(
            std::iter::from_fn(|| sorted.next().unwrap().map(|it| (it.0, it.1.to_vec()))).eq(all)
        );
    }
}
