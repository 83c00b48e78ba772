//! The `stdout` and `file` sinks: a line of JSON for each message.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{Message, Origin, Sink, SinkError, Step};
use crate::disk;

/// How every line starts.
const START: &[u8] = b"{\"key\":";
/// A pipe takes a write of up to this much whole or not at all.
const PIPE_BUF: usize = 4096;

pub struct Lines {
    /// `None` is standard output.
    pub path: Option<PathBuf>,
    pub origin: Origin,
}

impl Sink for Lines {
    fn send(&mut self, messages: &[Message], step: Step) -> Result<(), SinkError> {
        if let (Some(access), Some(path)) = (&self.origin.access, &self.path) {
            access.check_path(path).map_err(SinkError::new)?;
        }
        let mut lines = Vec::new();
        for message in messages {
            message.write_json(self.origin.incarnation, &mut lines);
            lines.push(b'\n');
        }
        let written = match &self.path {
            Some(path) => append(path, &lines, step),
            None => write_to_stream(&mut io::stdout().lock(), &lines, step),
        };
        written.map_err(SinkError::new)
    }
}

/// Finds whether `path` can be written, without waiting for a pipe's reader.
pub fn probe(path: &Path) -> io::Result<()> {
    if is_stream(path) { Ok(()) } else { open(path).map(drop) }
}

/// A pipe or a device, which has no torn line to repair and nothing to sync.
fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
}

fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).append(true).create(true).open(path)?;
    if file.metadata()?.len() == 0 {
        disk::sync_parent(path).map_err(io::Error::other)?;
    }
    Ok(file)
}

/// The file is opened each time, so that it can be rotated away.
///
/// States and nodes may share it, so it is locked. Otherwise one could take another's line in
/// progress for a torn one, or a partition's last owner could write after its next one.
fn append(path: &Path, lines: &[u8], step: Step) -> io::Result<()> {
    if is_stream(path) {
        let mut stream = File::options().append(true).open(path)?;
        stream.lock()?;
        return write_to_stream(&mut stream, lines, step);
    }
    let mut file = open(path)?;
    file.lock()?;
    step().map_err(io::Error::other)?;
    let length = file.metadata()?.len();
    end_last_line(&mut file, length)?;
    file.write_all(lines)?;
    file.unlock()?;
    file.sync_data()
}

/// Writes a few whole lines at a time, so that a kill tears none but the longest, and a slow reader
/// is told from one that has stopped.
fn write_to_stream(stream: &mut impl Write, mut lines: &[u8], step: Step) -> io::Result<()> {
    while !lines.is_empty() {
        let last_end = memchr::memrchr(b'\n', &lines[..lines.len().min(PIPE_BUF)]);
        let end = last_end.or_else(|| memchr::memchr(b'\n', lines));
        let (piece, rest) = lines.split_at(end.map_or(lines.len(), |end| end + 1));
        step().map_err(io::Error::other)?;
        stream.write_all(piece)?;
        lines = rest;
    }
    stream.flush()
}

/// Removes half a line that a crash has left, since it is about to be sent again. A line that is
/// whole, or is not a sink's, is kept and ended.
fn end_last_line(file: &mut File, length: u64) -> io::Result<()> {
    let (mut line_start, mut block) = (length, [0; 4096]);
    while line_start > 0 {
        let from = line_start.saturating_sub(block.len() as u64);
        let block = &mut block[..(line_start - from) as usize];
        file.read_exact_at(block, from)?;
        let newline = memchr::memrchr(b'\n', block);
        line_start = newline.map_or(from, |newline| from + newline as u64 + 1);
        if newline.is_some() {
            break;
        }
    }
    let start = &mut block[..START.len().min((length - line_start) as usize)];
    file.read_exact_at(start, line_start)?;
    match start {
        [] => Ok(()),
        _ if START.starts_with(start) && !is_json(file, line_start)? => file.set_len(line_start),
        _ => file.write_all(b"\n"),
    }
}

fn is_json(file: &mut File, from: u64) -> io::Result<bool> {
    file.seek(SeekFrom::Start(from))?;
    Ok(serde_json::from_reader::<_, serde::de::IgnoredAny>(BufReader::new(file)).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_line_is_removed_only_if_it_is_a_sinks() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let long = format!("a\n{{\"key\":\"{}", "k".repeat(9000));
        for (before, after) in [
            ("a\n", "a\nb\n"),
            ("a\n{\"ke", "a\nb\n"),
            (&long, "a\nb\n"),
            ("notes", "notes\nb\n"),
            ("{\"key\":1}", "{\"key\":1}\nb\n"),
        ] {
            std::fs::write(&file, before).unwrap();
            append(file.path(), b"b\n", &|| Ok(())).unwrap();
            assert_eq!(std::fs::read_to_string(&file).unwrap(), after);
        }
    }
}
