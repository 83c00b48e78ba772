//! A file that has its name only once it is whole.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// Where an export or a replay is written. Dropping it unfinished leaves any older file of its name as it was.
#[derive(Debug)]
pub struct OutputFile {
    file: File,
    /// Its name meanwhile, and its own. A pipe or a device is written as it is.
    names: Option<(TempPath, PathBuf)>,
}

impl OutputFile {
    /// `-` is standard output.
    pub fn create(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self { file: standard_output()?, names: None });
        }
        // `/dev/stdout` may lead to a file that the shell has opened, which must not be replaced.
        let is_open = path == Path::new("/dev/stdout") || path.starts_with("/dev/fd");
        if is_open || path.metadata().is_ok_and(|it| !it.is_file()) {
            return Ok(Self { file: File::options().append(true).open(path)?, names: None });
        }
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let create = |draft: &Path| File::create_new(draft);
        let draft = tempfile::Builder::new()
            .prefix(".qstate-")
            .make_in(path.parent().unwrap_or(&path), create)?;
        let (file, draft) = draft.into_parts();
        path.metadata()
            .into_iter()
            .try_for_each(|older| file.set_permissions(older.permissions()))?;
        Ok(Self { file, names: Some((draft, path)) })
    }

    /// Makes it durable, and gives it its name.
    pub fn finish(self) -> io::Result<()> {
        let Some((draft, path)) = self.names else { return Ok(()) };
        self.file.sync_all()?;
        Ok(draft.persist(path)?)
    }
}

#[cfg(unix)]
fn standard_output() -> io::Result<File> {
    std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned().map(File::from)
}

#[cfg(windows)]
fn standard_output() -> io::Result<File> {
    std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned().map(File::from)
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
