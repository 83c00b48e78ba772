//! Reads a job's `schema` file, with all that it imports.
//!
//! They are read once and stored with the job, so a restart and the other nodes of a cluster need no file.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::format::{self, Format, MAX_SCHEMA_BYTES, MAX_SCHEMA_FILES, Schema};
use crate::text::{Invalid, Quoted};
use crate::units::Size;

/// Names with their texts, each after those that it imports.
pub type SchemaFiles = Vec<(String, String)>;
/// Refuses a file that the job may not read.
pub type Guard<'g> = &'g dyn Fn(&Path) -> Result<(), Invalid>;

/// The format of a schema: the one that the job states, or else that of its file's extension.
pub fn format_of(path: &Path, stated: Option<Format>) -> Result<Format, Invalid> {
    match (stated, path.extension().and_then(|it| it.to_str())) {
        (Some(format @ (Format::Avro | Format::Protobuf)), _) => Ok(format),
        (None, Some("avsc")) => Ok(Format::Avro),
        (None, Some("proto")) => Ok(Format::Protobuf),
        _ => Err("'schema' is for format = \"avro\" or \"protobuf\"".into()),
    }
}

/// An import is looked for beside the file, and then in each directory above it.
pub fn read(path: &Path, format: Format, guard: Guard) -> Result<SchemaFiles, Invalid> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut reader = Reader {
        root: path,
        format,
        guard,
        begun: Vec::new(),
        files: Vec::new(),
        room: MAX_SCHEMA_BYTES,
    };
    reader.add(name, path).map(|()| reader.files)
}

pub fn parse(files: &SchemaFiles, format: Format) -> Result<Schema, Invalid> {
    Schema::parse(format, files).map_err(|why| format!("the schema is invalid: {why}").into())
}

struct Reader<'r> {
    root: &'r Path,
    format: Format,
    guard: Guard<'r>,
    begun: Vec<String>,
    files: SchemaFiles,
    room: usize,
}

impl Reader<'_> {
    fn add(&mut self, name: String, path: &Path) -> Result<(), Invalid> {
        (self.guard)(path)?;
        let bytes = read_file(path, self.room + 1)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        if bytes.len() > self.room || self.begun.len() == MAX_SCHEMA_FILES {
            let limit = Size::of(MAX_SCHEMA_BYTES);
            return Err(
                format!("a schema can have at most {limit} in {MAX_SCHEMA_FILES} files").into()
            );
        }
        let text = format::decode_document(&bytes)
            .ok_or_else(|| format!("{} is not UTF-8 text", path.display()))?;
        self.room -= bytes.len();
        self.begun.push(name.clone());
        if self.format == Format::Protobuf {
            for import in format::imports_of(&name, &text)
                .map_err(|why| format!("the schema is invalid: {why}"))?
            {
                if !self.begun.contains(&import) {
                    let missing = || {
                        format!(
                            "{} imports {}, which is in no directory at or above the schema's",
                            Quoted(&name),
                            Quoted(&import)
                        )
                    };
                    let path = self.find(&import).ok_or_else(missing)?;
                    self.add(import, &path)?;
                }
            }
        }
        self.files.push((name, text));
        Ok(())
    }

    /// What the job may not read is not there, for all that it learns.
    fn find(&self, import: &str) -> Option<PathBuf> {
        let mut paths = self.root.ancestors().skip(1).map(|directory| directory.join(import));
        paths.find(|path| (self.guard)(path).is_ok() && path.is_file())
    }
}

fn read_file(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    // Opening a pipe would block for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes as u64).read_to_end(&mut bytes).map(|_| bytes)
}
