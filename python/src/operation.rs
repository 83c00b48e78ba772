//! All that Python can ask of the client.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::StreamExt;
use parking_lot::Mutex;
use qstate_client::{
    Builder, Change, Content, ElementPage, Elements, Error, ErrorKind, ExportFormat, InputFormat,
    JobReport, OutputFile, Overrides, Page, QueryableStateClient, Scan, Top, Watch,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{OnceCell, SetOnce};

use crate::view::{Json, Shown, View};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    Get(View, String),
    GetMany(View, Vec<String>),
    GetAll(Vec<(View, String)>),
    Scan {
        view: View,
        prefix: String,
        from_key: String,
        to_key: Option<String>,
        cursor: Option<String>,
    },
    Top {
        view: View,
        n: u32,
        by: Option<String>,
        is_least: bool,
        prefix: String,
    },
    Elements {
        view: View,
        key: String,
        of: Option<String>,
        prefix: String,
        cursor: Option<String>,
    },
    ElementCount(View, String, Option<String>),
    Locate(View, String),
    Watch {
        view: View,
        key: Option<String>,
        prefix: String,
    },
    NextChange(u64),
    DeleteKey {
        view: View,
        key: String,
        purges: bool,
    },
    Post(String),
    PostFile {
        job: String,
        path: PathBuf,
        is_parquet: bool,
    },
    PostAndGet {
        source: Option<String>,
        views: Vec<View>,
    },
    Export {
        job: String,
        state: String,
        path: PathBuf,
        format: Option<String>,
    },
    Submit {
        job_file: String,
        overrides: [Vec<String>; 3],
        savepoint: Option<String>,
    },
    Savepoint(String, String),
    Jobs,
    Nodes,
    NodeStats,
    Status(String),
    Rejects(String),
    BackPressure(String),
    JobStats(String),
    Cancel(String),
    Delete(String),
}

pub struct Failure {
    pub code: &'static str,
    pub message: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = error.code().map_or_else(
            || match error.kind() {
                ErrorKind::Unreachable => "unreachable",
                ErrorKind::Tls => "tls",
                ErrorKind::Timeout => "timeout",
                ErrorKind::Input => "bad_request",
                _ => "internal",
            },
            |code| code.as_str(),
        );
        Self { code, message: error.to_string() }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { code: "output", message: format!("cannot write the file: {error}") }
    }
}

pub type Answer = Result<String, Failure>;

fn answer(value: impl Serialize) -> Answer {
    serde_json::to_string(&value)
        .map_err(|why| Failure { code: "internal", message: why.to_string() })
}

fn page(page: Page<Content<Json>>) -> Answer {
    answer((Vec::from_iter(page.entries.into_iter().map(Shown)), page.next))
}

type SharedWatch = Arc<tokio::sync::Mutex<Watch<Content<Json>>>>;

pub struct Session {
    builder: Builder,
    client: OnceCell<QueryableStateClient>,
    watches: Mutex<HashMap<u64, SharedWatch>>,
    next_watch: AtomicU64,
    /// Its watches end with that, even those that are being waited for.
    pub closed: SetOnce<()>,
}

impl Session {
    pub fn new(builder: Builder) -> Self {
        let (client, watches, next_watch, closed) = Default::default();
        Self { builder, client, watches, next_watch, closed }
    }

    pub fn forget(&self, watch: u64) {
        self.watches.lock().remove(&watch);
    }

    pub async fn run(&self, operation: Operation, body: &[u8]) -> Answer {
        use Operation as Op;
        let client = self.client.get_or_try_init(|| self.builder.clone().connect()).await?;
        let shown = |found: Vec<Result<_, Error>>| {
            found
                .into_iter()
                .map(|it| it.map(|it: Option<_>| it.map(Shown)))
                .collect::<Result<Vec<_>, _>>()
        };
        match operation {
            Op::Get(view, key) => answer(view.of(client).entry(key).await?.map(Shown)),
            Op::GetMany(view, keys) => answer(Vec::from_iter(
                view.of(client).entries(&keys).await?.into_iter().map(|it| it.map(Shown)),
            )),
            Op::GetAll(reads) => {
                let states = Vec::from_iter(reads.iter().map(|(view, _)| view.of(client)));
                let reads = Vec::from_iter(
                    states.iter().zip(&reads).map(|(state, (_, key))| (state, &**key)),
                );
                answer(shown(client.get_all(&reads).await)?)
            }
            Op::Scan { view, prefix, from_key, to_key, cursor } => {
                let scan = to_key
                    .into_iter()
                    .fold(Scan::all().prefix(prefix).from(from_key).limit(1000), Scan::to);
                page(view.of(client).scan(cursor.into_iter().fold(scan, Scan::cursor)).await?)
            }
            Op::Top { view, n, by, is_least, prefix } => {
                let top = if is_least { Top::least(n) } else { Top::greatest(n) };
                page(view.of(client).top(by.into_iter().fold(top.prefix(prefix), Top::by)).await?)
            }
            Op::Elements { view, key, of, prefix, cursor } => {
                let elements = of.into_iter().fold(Elements::all().prefix(prefix), Elements::of);
                let state =
                    view.of(client).elements(cursor.into_iter().fold(elements, Elements::cursor));
                answer(state.get(key).await?.map(|it: ElementPage<Json>| (it.value, it.next)))
            }
            Op::ElementCount(view, key, of) => {
                answer(view.of(client).element_count(of.as_deref()).get(key).await?)
            }
            Op::Locate(view, key) => {
                let it = view.of(client).locate(key).await?;
                answer((it.key, it.partition, it.partitions, it.owner, it.standbys))
            }
            Op::Watch { view, key, prefix } => {
                let watch = match (view.of(client), key) {
                    (state, Some(key)) => state.watch(key).await?,
                    (state, None) => state.watch_prefix(prefix).await?,
                };
                let number = self.next_watch.fetch_add(1, Ordering::Relaxed);
                self.watches.lock().insert(number, Arc::new(watch.into()));
                answer(number)
            }
            Op::NextChange(number) => tokio::select! {
                change = self.next_change(number) => change,
                _ = self.closed.wait() => answer(()),
            },
            Op::DeleteKey { view, key, purges: false } => {
                answer(view.of(client).delete(key).await?)
            }
            Op::DeleteKey { view, key, purges: true } => answer(view.of(client).purge(key).await?),
            Op::Post(job) => answer(client.ingest_as(&job, body, InputFormat::Json).await?),
            Op::PostFile { job, path, is_parquet: false } => {
                answer(client.ingest_file(&job, path, |_| {}).await?)
            }
            Op::PostFile { job, path, is_parquet: true } => {
                answer(client.ingest_file_as(&job, path, InputFormat::Parquet, |_| {}).await?)
            }
            Op::PostAndGet { source, views } => {
                let states = Vec::from_iter(views.iter().map(|view| view.of(client)));
                let scored = match (source, &Vec::from_iter(&states)) {
                    (Some(source), states) => {
                        client.ingest_to_source_and_read(&source, body, states).await?
                    }
                    (None, states) => client.ingest_and_read(body, states).await?,
                };
                answer((scored.report, shown(scored.entries)?))
            }
            Op::Export { job, state, path, format } => {
                let format = format
                    .map(|it| it.parse())
                    .transpose()
                    .map_err(|why: &str| Failure { code: "bad_request", message: why.into() })?;
                let format =
                    format.or(ExportFormat::of_file(&path)).unwrap_or(ExportFormat::JsonLines);
                let (mut file, mut export) =
                    (OutputFile::create(&path)?, client.export(&job, &state, format).await?);
                while let Some(bytes) = export.next().await? {
                    file.write_all(&bytes)?;
                }
                file.finish()?;
                answer(export.position())
            }
            Op::Submit { job_file, overrides, savepoint } => {
                let report = match (savepoint, Overrides::from_lists(overrides)) {
                    (Some(url), overrides) => {
                        client.restore_with(&job_file, &url, overrides).await?
                    }
                    (None, overrides) => client.submit_with(&job_file, overrides).await?,
                };
                answer(report.to_json())
            }
            Op::Savepoint(job, url) => answer(client.savepoint(&job, &url).await?),
            Op::Jobs => answer(Vec::from_iter(client.jobs().await?.iter().map(JobReport::to_json))),
            Op::Nodes => answer(client.nodes().await?),
            Op::NodeStats => answer(client.node_stats().await?),
            Op::Status(job) => answer(client.status(&job).await?.to_json()),
            Op::Rejects(job) => answer(client.rejects(&job).await?),
            Op::BackPressure(job) => answer(client.back_pressure(&job).await?),
            Op::JobStats(job) => answer(client.job_stats(&job).await?),
            Op::Cancel(job) => answer(client.cancel(&job).await?.to_json()),
            Op::Delete(job) => answer(client.delete(&job).await?),
        }
    }

    /// An entry, or a key that is removed with the reason, or the watch's status. `null` once the watch has ended.
    async fn next_change(&self, number: u64) -> Answer {
        let Some(watch) = self.watches.lock().get(&number).cloned() else { return answer(()) };
        let mut watch = watch.lock().await;
        let status =
            |status: &str, why: Option<String>| answer(json!({ "status": status, "reason": why }));
        loop {
            match watch.next().await.transpose()? {
                Some(Change::Entry(entry)) => return answer(Shown(entry)),
                Some(Change::Removed { key, reason, .. }) => {
                    return answer(json!({ "key": key, "removed": reason.to_string() }));
                }
                Some(Change::Live) => return status("live", None),
                Some(Change::Interrupted(why)) => {
                    return status("interrupted", Some(why.to_string()));
                }
                Some(Change::JobStatus(it)) => {
                    return status(it.map_or("running".into(), |it| it.to_string()).as_str(), None);
                }
                Some(_) => {}
                None => return answer(()),
            }
        }
    }
}
