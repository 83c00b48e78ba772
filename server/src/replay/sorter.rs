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

const BUFFER_BYTES: usize = 64 << 10;
/// Past this many runs, they are merged into one, so that their buffers and open files stay few.
const MAX_RUNS: usize = 200;

pub struct Sorter {
    directory: PathBuf,
    max_bytes: usize,
    bytes: Vec<u8>,
    /// Each entry's number, and its start and length in `bytes`.
    index: Vec<(i64, u32, u32)>,
    runs: Vec<File>,
    len: u64,
}

impl Sorter {
    pub fn new(directory: &Path, max_bytes: usize) -> Self {
        let (bytes, index, runs, len) = Default::default();
        Self {
            directory: directory.into(),
            max_bytes: max_bytes.min(1 << 30),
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
        self.runs.push(run.into_inner()?);
        if self.runs.len() == MAX_RUNS {
            let (mut all, mut run) = (Sorted::of(std::mem::take(&mut self.runs))?, self.new_run()?);
            while let Some((number, entry)) = all.next()? {
                write_entry(&mut run, number, entry)?;
            }
            self.runs.push(run.into_inner()?);
        }
        Ok(())
    }

    fn new_run(&self) -> io::Result<BufWriter<File>> {
        Ok(BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile_in(&self.directory)?))
    }

    pub fn into_sorted(mut self) -> io::Result<Sorted> {
        self.spill().and_then(|()| Sorted::of(self.runs))
    }
}

#[inline]
fn write_entry(run: &mut impl Write, number: i64, entry: &[u8]) -> io::Result<()> {
    run.write_all(&number.to_le_bytes())?;
    run.write_all(&(entry.len() as u32).to_le_bytes())?;
    run.write_all(entry)
}

pub struct Sorted {
    runs: Vec<BufReader<File>>,
    /// The number, the run and the length of each run's next entry.
    heads: BinaryHeap<Reverse<(i64, usize, u32)>>,
    entry: Vec<u8>,
}

#[inline]
fn head(run: &mut BufReader<File>, index: usize) -> io::Result<Option<Reverse<(i64, usize, u32)>>> {
    let (mut number, mut length) = ([0; 8], [0; 4]);
    match run.read_exact(&mut number) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        read => read.and_then(|()| run.read_exact(&mut length)).map(|()| {
            Some(Reverse((i64::from_le_bytes(number), index, u32::from_le_bytes(length))))
        }),
    }
}

impl Sorted {
    fn of(files: Vec<File>) -> io::Result<Self> {
        let (mut runs, mut heads) = (Vec::new(), BinaryHeap::new());
        for (index, mut file) in files.into_iter().enumerate() {
            file.rewind()?;
            runs.push(BufReader::with_capacity(BUFFER_BYTES, file));
            heads.extend(head(&mut runs[index], index)?);
        }
        Ok(Self { runs, heads, entry: Vec::new() })
    }

    pub fn next(&mut self) -> io::Result<Option<(i64, &[u8])>> {
        self.next_below(i64::MAX)
    }

    /// The next entry, if its number is below `end`.
    #[inline]
    pub fn next_below(&mut self, end: i64) -> io::Result<Option<(i64, &[u8])>> {
        let Some(mut least) = self.heads.peek_mut().filter(|it| it.0.0 < end) else {
            return Ok(None);
        };
        let Reverse((number, run, length)) = *least;
        self.entry.resize(length as usize, 0);
        self.runs[run].read_exact(&mut self.entry)?;
        match head(&mut self.runs[run], run)? {
            Some(next) => *least = next,
            None => _ = PeekMut::pop(least),
        }
        Ok(Some((number, &self.entry)))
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
