//! Reads a source for a while: on this node alone, or divided among several.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::appending::Appending;
use super::reading::{Outlet, SourceStatus, read};
use super::share::{Readers, Share, Step};
use super::stop::Stop;
use crate::log::{Mark, Origin, Payload, Records};
use crate::router::{Blocked, PATIENCE, Router};
use crate::source::{Source, SourceError, Split};
use crate::time;

/// How often it looks whether the source is to be divided, or divided anew.
const REVIEW: Duration = Duration::from_millis(100);
/// For how long another node may fail to reach the source, which this one may be able to.
const OUTAGE_WAIT: Duration = Duration::from_secs(3);

/// This node's reader: of the whole source, or of its own share.
struct Here<'a, F> {
    appending: &'a Appending<'a>,
    is_share: bool,
    reviewed_at: Option<Instant>,
    /// Says whether to go on.
    review: F,
}

impl<F: FnMut(&dyn Source) -> bool> Outlet for Here<'_, F> {
    fn admit(&mut self) -> Result<(), Blocked> {
        self.appending.router.admit(PATIENCE)
    }

    fn tell(&mut self, source: &dyn Source, status: SourceStatus) -> bool {
        self.appending.confirm(source);
        self.appending.tell(0, status);
        if self.reviewed_at.is_some_and(|it| it.elapsed() < REVIEW) {
            return true;
        }
        self.reviewed_at = Some(Instant::now());
        (self.review)(source)
    }

    fn put(&mut self, payload: Option<Payload>, has_loaded: bool) -> bool {
        match payload {
            Some(Payload::Ended { .. }) => {
                self.appending.put(0, payload.filter(|_| !self.is_share), has_loaded);
                false
            }
            _ => self.appending.put(0, payload, has_loaded),
        }
    }
}

/// One source of one router.
pub(super) struct Pull<'p> {
    pub router: &'p Router,
    pub stream: usize,
    pub stop: &'p Stop,
    pub report: &'p (dyn Fn(SourceStatus) + Sync),
}

impl Pull<'_> {
    /// `review` is told whether the watermark has been let go meanwhile, and says whether to go on.
    pub fn alone(
        &self,
        source: &mut dyn Source,
        mut review: impl FnMut(&dyn Source, bool) -> bool,
    ) -> Result<bool, SourceError> {
        let Self { router, stream, stop, report } = *self;
        let appending = &Appending::new(router, stream, 1, report);
        let review = |source: &dyn Source| review(source, appending.has_released());
        let mut here = Here { appending, is_share: false, reviewed_at: None, review };
        let outcome = read(source, (&router.inlets, stream), &router.log.stages, stop, &mut here);
        outcome.inspect(|_| appending.confirm_last(source))
    }

    /// Has `nodes` and this one read `splits`, until all are finished or anything changes.
    pub fn divided(
        &self,
        mut source: Box<dyn Source>,
        others: &dyn Readers,
        nodes: &[String],
        splits: &[Split],
    ) -> Result<(), String> {
        let Self { router, stream, stop, report } = *self;
        let count = splits.len().min(nodes.len()) + 1;
        // This node also writes the log, so its share is the smallest.
        let share = |index: usize| {
            Vec::from_iter(splits.iter().skip((index + count - 1) % count).step_by(count).cloned())
        };
        let appending = &Appending::new(router, stream, count, report);
        self.announce(appending, splits);
        let (before, division) = (router.serial.lock().marks[stream].clone(), fastrand::u64(..));
        source.keep_to(&share(0)).map_err(|it| it.0)?;

        let (over, trouble) = (&Stop::default(), &Mutex::new(None));
        let note = |outcome: Result<(), String>| {
            if let Err(problem) = outcome {
                trouble.lock().get_or_insert(problem);
                over.set();
            }
        };
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for (index, node) in (1..count).zip(nodes) {
                let (splits, note) = (share(index), &note);
                // A mark with no records may say something of all splits, such as where a topic starts.
                let marks = before.iter().filter(|(id, mark)| {
                    mark.tally.received == 0 || splits.iter().any(|it| it.id == **id)
                });
                let marks = BTreeMap::from_iter(marks.map(|(id, mark)| {
                    (*id, Mark { cursor: mark.cursor.clone(), ..Mark::default() })
                }));
                let has_timely_events = router.inlets.strays[stream].has_timely_events(time::now());
                let share = Share { splits, marks, has_timely_events };
                let thread =
                    thread::Builder::new().name("router".into()).spawn_scoped(scope, move || {
                        let taken = take_share(appending, index, over, share, |share| {
                            others.steps(node, (stream, division), share, over)
                        });
                        note(taken.map_err(|problem| format!("{node}: {problem}")));
                        others.end(node, (stream, division));
                    });
                note(thread.map(|it| threads.push(it)).map_err(|it| it.to_string()));
            }
            let goes_on = || {
                !over.sleep(Duration::ZERO)
                    && router.log.progress(|log| log.ended.is_none())
                    && others.nodes() == nodes
            };
            let mut here = Here {
                appending,
                is_share: true,
                reviewed_at: None,
                review: |_: &dyn Source| goes_on(),
            };
            let outcome =
                read(&mut *source, (&router.inlets, stream), &router.log.stages, stop, &mut here);
            // If its own share is finished, the others' may not be.
            while matches!(outcome, Ok(false))
                && !threads.iter().all(|it| it.is_finished())
                && goes_on()
                && !stop.sleep(REVIEW / 10)
            {}
            if matches!(outcome, Ok(false))
                && goes_on()
                && !stop.sleep(Duration::ZERO)
                && router.serial.lock().marks[stream] == before
            {
                note(Err("nothing could be read".to_owned()));
            }
            note(outcome.map(drop).map_err(|it| it.0));
            over.set();
        });
        appending.confirm_last(&*source);
        trouble.lock().take().map_or(Ok(()), Err)
    }

    /// Logs the splits whose ids only the log can keep, so that every node knows them by the same.
    fn announce(&self, appending: &Appending, splits: &[Split]) {
        let is_known =
            |it: &Split| self.router.serial.lock().marks[self.stream].contains_key(&it.id);
        for Split { id, name, start } in
            splits.iter().filter(|it| !it.start.is_empty() && !is_known(it))
        {
            let origin =
                Origin::Pulled { split: *id, ends_split: false, holds_back: true, is_behind: None };
            let records = Records::none(self.stream, origin, name.clone(), start.clone());
            appending.put(0, Some(records.into()), false);
        }
    }
}

/// Appends what another node reads, until that is finished or the division is `over`.
fn take_share(
    appending: &Appending,
    index: usize,
    over: &Stop,
    share: Share,
    next: impl Fn(Option<Share>) -> Result<Vec<Step>, String>,
) -> Result<(), String> {
    let (Appending { router, stream, .. }, mut share) = (appending, Some(share));
    let mut reached_at = Instant::now();
    while !over.sleep(Duration::ZERO) {
        for step in appending.ask(index, || next(share.take()))? {
            match step {
                Step::Status(status)
                    if status.is_unreachable && reached_at.elapsed() > OUTAGE_WAIT =>
                {
                    return Err(status.condition.unwrap_or_default());
                }
                Step::Status(status) => {
                    reached_at = if status.is_unreachable { reached_at } else { Instant::now() };
                    appending.tell(index, status);
                }
                Step::Read { frame, has_loaded } => {
                    let records = frame
                        .map(|it| router.inlets.accept(*stream, it))
                        .transpose()
                        .map_err(|it| it.to_string())?;
                    while let Err(blocked) = router.admit(PATIENCE) {
                        let pause = if matches!(blocked, Blocked::Behind | Blocked::SinkBehind) {
                            Duration::ZERO
                        } else {
                            PATIENCE
                        };
                        if over.sleep(pause) {
                            return Ok(());
                        }
                    }
                    if !appending.put(index, records.map(Payload::from), has_loaded) {
                        return Ok(());
                    }
                }
                Step::Finished => return Ok(()),
                Step::Failed(problem) => return Err(problem),
            }
        }
    }
    Ok(())
}
