//! Reads one file to its end.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read as _, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use qstate_proto::codec;

use super::{Drained, Intake, Read, Source, SourceError};
use crate::format::{Bookmark, Format, Limits, Parser};
use crate::job::Plan;
use crate::log::{Mark, SplitId};

const SPLIT: SplitId = SplitId(1);

pub struct FileSource {
    file: File,
    name: String,
    parser: Parser,
    block: Vec<u8>,
    is_done: bool,
}

impl FileSource {
    pub fn open(
        plan: &Plan,
        path: &Path,
        limits: Limits,
        marks: &BTreeMap<SplitId, Mark>,
    ) -> Result<Self, SourceError> {
        let name = path.display().to_string();
        let failed = |error: io::Error| SourceError(format!("cannot read {name}: {error}"));
        if !path.metadata().map_err(failed)?.is_file() {
            return Err(failed(io::Error::other("it is not a regular file")));
        }
        let mut file = File::open(path).map_err(failed)?;
        let mut from = Bookmark::default();
        if let Some(mark) = marks.get(&SPLIT) {
            let ((bookmark, known), _) = codec::decode::<(Bookmark, u64)>(&mark.cursor)
                .map_err(|error| SourceError(error.to_string()))?;
            if fingerprint(&file, bookmark.offset).ok() != Some(known) {
                return Err(failed(io::Error::other(
                    "it has changed since the job began to read it",
                )));
            }
            file.seek(SeekFrom::Start(bookmark.offset)).map_err(failed)?;
            from = bookmark;
        }
        let format = plan.input.format.or(Format::of_file(&name)).unwrap_or(Format::Json);
        let parser = Parser::new(format, &plan.input, &plan.fields, limits, from);
        Ok(Self { file, name, parser, block: vec![0; 256 << 10], is_done: false })
    }
}

/// A hash of the bytes just before `offset`.
fn fingerprint(file: &File, offset: u64) -> io::Result<u64> {
    let mut bytes = vec![0; offset.min(1024) as usize];
    file.read_exact_at(&mut bytes, offset.saturating_sub(1024))?;
    Ok(xxhash_rust::xxh3::xxh3_64(&bytes))
}

impl Source for FileSource {
    fn read(&mut self, intake: &mut dyn Intake) -> Result<Read, SourceError> {
        if self.is_done {
            return Ok(Read::Finished);
        }
        let failed = |error: &dyn std::fmt::Display| {
            SourceError(format!("cannot read {}: {error}", self.name))
        };
        let mut at_end = false;
        while intake.drain(&mut self.parser).map_err(|error| failed(&error))? == Drained::Parser {
            if at_end {
                self.is_done = true;
                break;
            }
            let length = self.file.read(&mut self.block).map_err(|error| failed(&error))?;
            self.parser.push(&self.block[..length]);
            if length == 0 {
                self.parser.close();
                at_end = true;
            }
        }
        let bookmark = self.parser.bookmark();
        let fingerprint =
            fingerprint(&self.file, bookmark.offset).map_err(|error| failed(&error))?;
        let mut cursor = Vec::new();
        codec::encode(&(bookmark, fingerprint), &mut cursor);
        Ok(Read::Records { split: SPLIT, name: self.name.clone(), cursor: cursor.into() })
    }
}
