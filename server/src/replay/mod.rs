//! Replays a job's input in order of event time, and reads its states at the time of each label.
//!
//! ```text
//! events ──route──> sorted by time ──┐
//!                                    ├──> the job's operators ──> values, sorted by label ──> rows
//! labels ──keys───> sorted by time ──┘
//! ```
//!
//! Both sorts spill to disk, and the operators have a store, so nothing needs to fit in memory.

mod engine;
mod events;
mod labels;
mod rows;
mod sorter;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use engine::Engine;
use events::Events;
use indicatif::{ProgressBar, ProgressStyle};
use labels::Labels;
use sorter::Sorter;

use crate::binary::{Corrupt, Put, Reader};
use crate::format::Limits;
use crate::job::{LabelPlan, Plan, Routing};
use crate::source::SourceError;
use crate::store::ReadError;
use crate::tabular::ExportFormat;
use crate::text::Invalid;

pub struct Replay {
    pub plan: Plan,
    /// Each with the source that it stands in for.
    pub samples: Vec<(usize, PathBuf)>,
    pub labels: PathBuf,
    pub label_plan: LabelPlan,
    pub format: ExportFormat,
    pub limits: Limits,
    pub memory_bytes: usize,
    pub threads: usize,
}

#[derive(Debug, thiserror::Error, derive_more::From)]
pub enum ReplayError {
    #[error(transparent)]
    Invalid(Invalid),
    #[error(transparent)]
    Source(SourceError),
    #[error(transparent)]
    Store(ReadError),
    #[error("cannot use a temporary file, whose place TMPDIR sets: {0}")]
    Scratch(io::Error),
    #[error("cannot write the rows: {0}")]
    #[from(skip)]
    Output(io::Error),
}

impl From<Corrupt> for ReplayError {
    fn from(corrupt: Corrupt) -> Self {
        Self::Store(corrupt.into())
    }
}

/// It draws itself on stderr, and only if that is a terminal.
fn progress_bar(work: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")
        .expect("the template is well-formed");
    ProgressBar::new(total)
        .with_style(style)
        .with_message(work)
        .with_finish(indicatif::ProgressFinish::AndClear)
}

impl Replay {
    /// Returns lines that say what became of the events and the labels. `scratch` is a directory.
    pub fn run(
        mut self,
        scratch: &Path,
        out: impl Write + Send,
    ) -> Result<Vec<String>, ReplayError> {
        rows::check_names(&self)?;
        let needed = self.keep_only_what_is_read();
        let (plan, sorted_bytes) = (Arc::new(self.plan.clone()), self.memory_bytes / 16);
        let mut events =
            Events::new(&plan, Sorter::new(scratch, sorted_bytes), self.limits, self.threads)?;
        let mut labels = std::thread::scope(|threads| {
            let labels =
                threads.spawn(|| Labels::read(&self, Sorter::new(scratch, sorted_bytes), scratch));
            let read = needed.into_iter().try_for_each(|stream| events.read(stream, &self.samples));
            labels
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                .and_then(|it| read.map(|()| it))
        })?;

        let mut engine =
            Engine::open(&plan, self.limits, self.memory_bytes, &scratch.join("store"))?;
        let (mut values, mut found) = (Sorter::new(scratch, sorted_bytes), Vec::new());
        let bar = progress_bar("Replaying", events.sorter.len() + labels.by_time.len());
        let (mut remarks, mut done) = (events.remarks(), 0);
        let (mut events, mut by_time) = (events.sorter.into_sorted()?, labels.take_sorted()?);
        while let Some((time, label)) = by_time.next()? {
            while let Some((order, event)) = events.next_below(events::order(time, false))? {
                engine.add(order >> 1, event)?;
                done += 1;
                if done % 65_536 == 0 {
                    bar.set_position(done);
                }
            }
            engine.advance(time)?;
            let mut label = Reader::new(label);
            let index = label.signed()?;
            found.clear();
            for read in &self.label_plan.reads {
                let key = (label.byte()? == 1).then(|| label.text()).transpose()?;
                found.put_bytes(
                    key.map(|key| engine.value(read, key))
                        .transpose()?
                        .flatten()
                        .as_deref()
                        .unwrap_or("null")
                        .as_bytes(),
                );
            }
            values.push(index, &found)?;
            done += 1;
        }
        remarks.extend(engine.remarks().into_iter().chain(labels.remarks()));
        drop((bar, engine, events));
        rows::write(&self, labels, values.into_sorted()?, scratch, out).map(|()| remarks)
    }

    /// Leaves out the sinks, and the events of states that no read depends on. Returns the sources that are left.
    fn keep_only_what_is_read(&mut self) -> Vec<usize> {
        let plan = &mut self.plan;
        plan.partitions = 1;
        plan.states.iter_mut().for_each(|state| state.sinks.clear());
        let needed = plan.states_behind(self.label_plan.reads.iter().map(|it| it.state));
        for source in plan.sources.iter_mut().map(Arc::make_mut) {
            source.kept = None;
            if let Routing::Sql { extractors, .. } = &mut source.routing {
                extractors.retain(|it| needed.contains(&it.state));
            }
        }
        (0..plan.sources.len())
            .filter(|stream| needed.iter().any(|it| plan.states[*it].streams.contains(stream)))
            .collect()
    }
}
