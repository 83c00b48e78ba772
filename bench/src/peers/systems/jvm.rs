//! A peer in a JVM of its own, which tells of its run as `bench/peers/Run.java` describes.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Lines, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use tempfile::{NamedTempFile, TempDir};

use crate::peers::board::Score;
use crate::peers::digest::Digest;
use crate::settings::{provided, scratch_dir, threads, work_dir};
use crate::usage::Usage;

/// Enough for the JIT to compile the hot paths.
const WARM_UP_LINES: usize = 1_000_000;

/// Dropping it kills the process.
pub struct Jvm {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    log: NamedTempFile,
}

impl Jvm {
    /// `class_path` is the variable that has it.
    pub fn start(class_path: &str, heap: &str, arguments: &[&OsStr]) -> Result<Self> {
        let (mut java, log) = (Command::new("java"), NamedTempFile::new_in(work_dir()?)?);
        // The collector with the best throughput, and a heap that may take what it is allowed.
        java.args(["-XX:+UseParallelGC", &format!("-Xms{heap}"), &format!("-Xmx{heap}")]);
        java.args([
            "--add-opens=java.base/java.util=ALL-UNNAMED",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        ]);
        java.args(["-cp", &provided(class_path)?, "Peer"]).args(arguments);
        let mut child =
            java.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.reopen()?).spawn()?;
        let lines = BufReader::new(child.stdout.take().context("it has no output")?).lines();
        Ok(Self { child, lines, log })
    }

    /// The numbers of the next line that starts with `word`.
    pub fn wait_for(&mut self, word: &str) -> Result<Vec<u64>> {
        for line in &mut self.lines {
            if let Some(numbers) = line?.strip_prefix(word) {
                return Ok(numbers.split_whitespace().map(str::parse).collect::<Result<_, _>>()?);
            }
        }
        bail!("the peer ended before it said '{word}':\n{}", fs::read_to_string(self.log.path())?)
    }

    pub fn usage(&self) -> Result<Usage> {
        Usage::of(self.child.id())
    }

    /// Records a second, from the first to the last.
    pub fn rate(mut self, records: usize, truth: Digest) -> Result<Score> {
        self.wait_for("started")?;
        let (began, before) = (Instant::now(), self.usage()?);
        self.wait_for("finished")?;
        let score = Score {
            figure: records as f64 / began.elapsed().as_secs_f64(),
            usage: self.usage()?.since(before),
        };
        self.check(truth).map(|()| score)
    }

    pub fn check(mut self, truth: Digest) -> Result<()> {
        let [entries, sum] = self.wait_for("digest")?[..] else {
            bail!("a digest has two numbers")
        };
        Digest { entries, sum }.check(truth)
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Where Flink keeps its state.
#[derive(Clone, Copy)]
pub enum Backend {
    /// With this much managed memory. The JVM's heap comes on top.
    RocksDb(&'static str),
    Heap,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Self::RocksDb(_) => "Flink on RocksDB",
            Self::Heap => "Flink on heap",
        }
    }
}

/// One Flink job's input.
pub struct Flink {
    pub job: String,
    files: TempDir,
}

/// Flink reads a text file in one task, so the lines are dealt out to a file for each.
fn deal(lines: impl Iterator<Item = io::Result<String>>, directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)?;
    let create = |task| Ok(BufWriter::new(File::create(directory.join(format!("{task}.txt")))?));
    let mut parts = (0..threads()).map(create).collect::<Result<Vec<_>>>()?;
    for (task, line) in (0..parts.len()).cycle().zip(lines) {
        writeln!(parts[task], "{}", line?)?;
    }
    parts.into_iter().try_for_each(|part| Ok(part.into_inner()?.sync_all()?))
}

fn lines_of(path: &Path) -> Result<Lines<BufReader<File>>> {
    Ok(BufReader::new(File::open(path)?).lines())
}

impl Flink {
    pub fn prepare(job: &str, input: &Path, header_lines: usize) -> Result<Self> {
        let files = scratch_dir()?;
        for (name, most) in [("warm-up", WARM_UP_LINES), ("input", usize::MAX)] {
            deal(lines_of(input)?.skip(header_lines).take(most), &files.path().join(name))?;
        }
        Ok(Self { job: job.to_owned(), files })
    }

    /// For jobs with a source for each of these files. They warm up on the first fifth of each.
    pub fn of_sources(inputs: &[PathBuf]) -> Result<Self> {
        let files = scratch_dir()?;
        for input in inputs {
            let source = input.file_name().context("a source has a name")?;
            for (name, most) in [("warm-up", lines_of(input)?.count() / 5), ("input", usize::MAX)] {
                deal(lines_of(input)?.take(most), &files.path().join(name).join(source))?;
            }
        }
        Ok(Self { job: String::new(), files })
    }

    /// Starts it with its state and checkpoints under `directory`, and from `checkpoint` if there is one.
    pub fn start(
        &self,
        backend: Backend,
        directory: &Path,
        checkpoint: Option<&Path>,
    ) -> Result<Jvm> {
        let (kind, managed, heap) = match backend {
            Backend::RocksDb(managed) => ("rocksdb", managed, "1g"),
            Backend::Heap => ("hashmap", "16m", "8g"),
        };
        let inputs: [PathBuf; 2] = ["warm-up", "input"].map(|name| self.files.path().join(name));
        let words = [&self.job, kind, managed].map(OsStr::new);
        let paths =
            [directory, &inputs[0], &inputs[1]].into_iter().chain(checkpoint).map(Path::as_os_str);
        Jvm::start("FLINK_CLASSPATH", heap, &Vec::from_iter(words.into_iter().chain(paths)))
    }

    pub fn rate(&self, backend: Backend, records: usize, truth: Digest) -> Result<Score> {
        let directory = scratch_dir()?;
        self.start(backend, directory.path(), None)?.rate(records, truth)
    }
}
