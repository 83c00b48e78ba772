//! Puts sample files in the place of a job's sources.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use qstate_proto::ApiError;

use crate::error::bad_request;
use crate::format::{Format, Schema};
use crate::job::{Files, Plan, SourceSpec};
use crate::log::Payload;
use crate::node::Node;
use crate::query::{self, Body};
use crate::runtime::{Job, Post, Wait};

pub struct Sample {
    pub stream: usize,
    pub path: PathBuf,
}

/// One sample of a job's only source is read as its file. Others are returned, for [`post`] to send in their order.
/// `scratch` is a directory.
pub fn put_in(plan: &mut Plan, samples: &[PathBuf], scratch: &Path) -> Result<Vec<Sample>, String> {
    let samples = find(plan, samples, scratch)?;
    let is_alone = samples.len() == 1 && plan.sources.len() == 1;
    for source in plan.sources.iter_mut().map(Arc::make_mut) {
        let file = samples
            .first()
            .filter(|_| is_alone)
            .map(|it| SourceSpec::File(Files { path: it.path.clone(), follow: false }));
        (source.source, source.loads) = (file.unwrap_or_default(), false);
    }
    Ok(if is_alone { Vec::new() } else { samples })
}

/// Finds the source of each sample, and lets that take its format.
pub fn find(plan: &mut Plan, given: &[PathBuf], scratch: &Path) -> Result<Vec<Sample>, String> {
    let mut samples = given.iter().map(|it| sample(plan, it)).collect::<Result<Vec<_>, _>>()?;
    for (index, Sample { path, .. }) in samples.iter_mut().enumerate() {
        *path = rereadable(path, &scratch.join(index.to_string()))?;
    }
    for source in plan.sources.iter_mut().map(Arc::make_mut) {
        // Binary messages can be tried as lines of JSON too, which can have `_key` and `_kafka` as members.
        if let Some(own) = samples.iter().find(|it| it.stream == source.stream)
            && source.input.format.is_some_and(Format::is_binary)
        {
            let hint =
                Format::of_file(&own.path.to_string_lossy()).filter(|it| *it != Format::Text);
            source.input.format = hint.or(source.input.schema.as_ref().map(Schema::format));
        }
    }
    Ok(samples)
}

/// `path`, or for a pipe a copy in the new directory `room`, since a file source reads a file's start twice.
pub fn rereadable(path: &Path, room: &Path) -> Result<PathBuf, String> {
    let is_stdin = path == Path::new("-");
    if !is_stdin && !path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
        return Ok(path.to_owned());
    }
    let (input, copy) =
        (File::open(if is_stdin { Path::new("/dev/stdin") } else { path }), room.join("sample"));
    let copied =
        std::fs::create_dir(room).and_then(|()| io::copy(&mut input?, &mut File::create(&copy)?));
    copied.map(|_| copy).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// A file's own name may have `=` in it, so only the name of a source counts before one.
fn sample(plan: &Plan, given: &Path) -> Result<Sample, String> {
    let split = given.to_str().and_then(|it| it.split_once('='));
    let named = split.and_then(|(name, path)| {
        Some((plan.sources.iter().find(|it| it.name == name && !name.is_empty())?, path))
    });
    match (named, &plan.sources[..], split) {
        (Some((source, path)), ..) => Ok(Sample { stream: source.stream, path: path.into() }),
        (None, [_], _) => Ok(Sample { stream: 0, path: given.to_owned() }),
        (None, _, Some((name, _))) => {
            Err(plan.source_named(Some(name)).err().map(|it| it.to_string()).unwrap_or_default())
        }
        (None, sources, None) => Err(format!(
            "the job has several sources, so name the sample's, as in --sample {}=FILE",
            sources[0].name
        )),
    }
}

/// Sends each once the one before has reached every state, and then ends the sources.
pub async fn post(node: &Node, job: &Job, samples: Vec<Sample>) -> Result<(), ApiError> {
    let (sequencer, sources) = (job.sequencer()?, &job.replicas()?.plan.sources);
    for Sample { stream, path } in &samples {
        let (name, source) = (path.display().to_string(), &sources[*stream]);
        let unreadable =
            |why: &dyn std::fmt::Display| bad_request(format!("cannot read {name}: {why}"));
        let bytes = Box::new(BufReader::with_capacity(
            1 << 20,
            File::open(path).map_err(|it| unreadable(&it))?,
        ));
        let (format, source) = (
            source.input.format.or(Format::of_file(&name)),
            Some(source.name.clone()).filter(|it| !it.is_empty()),
        );
        let post = Post {
            job: job.id,
            source,
            name: name.clone(),
            format,
            request: None,
            wait: Wait::Applied,
            decoded_by: None,
            may_forward: false,
        };
        let body = Body::Stream { bytes, waiting_chunks: Arc::new(AtomicUsize::new(1)) };
        query::ingest(node, post, body).await.map_err(|it| unreadable(&it.message))?;
    }
    for stream in (0..sources.len()).filter(|_| !samples.is_empty()) {
        sequencer.router.wait().await.forward(Payload::Ended { stream })?;
    }
    Ok(())
}
