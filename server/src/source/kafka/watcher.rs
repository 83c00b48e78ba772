//! The thread that waits for brokers' answers, so that the router never does. It looks at the topic
//! again and again, and tells the consumer group what is durable.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cursor::{Cursor, PartitionCursor};
use crate::kafka::{Admin, KafkaError, TopicId};

const PERIOD: Duration = Duration::from_millis(500);
/// Kafka forgets the offsets of a group without members some days after they were committed.
const RECOMMIT: Duration = Duration::from_secs(60);
/// How long a stop waits for the last commit.
const LAST_COMMIT_WAIT: Duration = Duration::from_secs(1);

/// The topic's id and offsets, as the brokers gave them at one time.
pub struct Survey {
    /// All that it says was true at some time after this.
    pub began: Instant,
    pub id: TopicId,
    pub partitions: usize,
    /// What each partition has. It is missing while any of them has no leader.
    pub offsets: Option<Vec<Range<i64>>>,
}

/// What the watcher has found.
#[derive(Clone, Default)]
pub struct Findings {
    /// The newest that succeeded.
    pub survey: Option<Arc<Survey>>,
    /// Why the last survey failed, in whole or in part.
    pub problem: Option<String>,
    pub commit_problem: Option<String>,
}

#[derive(Default)]
struct Shared {
    findings: Findings,
    /// By partition.
    durable: BTreeMap<usize, PartitionCursor>,
}

pub struct Watcher {
    shared: Arc<Mutex<Shared>>,
    stop: SyncSender<()>,
    /// It is disconnected when the thread ends.
    ended: Receiver<()>,
}

impl Watcher {
    pub fn start(admin: Admin, group: String) -> std::io::Result<Self> {
        let shared = Arc::new(Mutex::default());
        let ((stop, stopped), (alive, ended)) = (mpsc::sync_channel(1), mpsc::sync_channel(0));
        let mut worker = Worker { admin, group, shared: Arc::clone(&shared), committed: None };
        std::thread::Builder::new().name("kafka-watcher".into()).spawn(move || {
            let _alive: SyncSender<()> = alive;
            worker.survey();
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                worker.survey();
                worker.commit();
            }
            worker.commit();
        })?;
        Ok(Self { shared, stop, ended })
    }

    pub fn findings(&self) -> Findings {
        self.shared.lock().findings.clone()
    }

    /// Says that the job's log will have this cursor after any crash.
    pub fn made_durable(&self, cursor: Cursor) {
        let durable = &mut self.shared.lock().durable;
        match cursor {
            Cursor::Topic(origin) => {
                durable.retain(|_, position| position.generation >= origin.generation);
                for partition in 0..origin.starts.len() {
                    durable.entry(partition).or_insert(origin.start_of(partition));
                }
            }
            Cursor::Partition(position) => {
                if durable.values().next().is_none_or(|it| it.generation <= position.generation) {
                    durable.retain(|_, known| known.generation == position.generation);
                    durable.insert(position.partition, position);
                }
            }
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.stop.try_send(());
        let Findings { survey, problem, .. } = self.findings();
        if survey.is_some() && problem.is_none() {
            let _ = self.ended.recv_timeout(LAST_COMMIT_WAIT);
        }
    }
}

struct Worker {
    admin: Admin,
    group: String,
    shared: Arc<Mutex<Shared>>,
    committed: Option<(Vec<(usize, i64)>, Instant)>,
}

impl Worker {
    fn survey(&self) {
        let began = Instant::now();
        let (survey, problem) = match self.admin.describe() {
            Ok((id, partitions)) => {
                let offsets = self.admin.offsets(partitions);
                let problem = offsets.as_ref().err().map(KafkaError::to_string);
                (Some(Arc::new(Survey { began, id, partitions, offsets: offsets.ok() })), problem)
            }
            Err(problem) => (None, Some(problem.to_string())),
        };
        let findings = &mut self.shared.lock().findings;
        (findings.survey, findings.problem) = (survey.or(findings.survey.take()), problem);
    }

    fn commit(&mut self) {
        let shared = self.shared.lock();
        let offsets: Vec<_> = shared.durable.values().map(|it| (it.partition, it.next)).collect();
        let recent = self.committed.as_ref().filter(|(_, at)| at.elapsed() < RECOMMIT);
        let is_known = recent.is_some_and(|(committed, _)| *committed == offsets);
        if is_known || offsets.is_empty() || shared.findings.problem.is_some() {
            return;
        }
        drop(shared);
        let outcome = self.admin.commit(&offsets);
        self.committed = outcome.is_ok().then(|| (offsets, Instant::now()));
        self.shared.lock().findings.commit_problem = outcome.err().map(|problem| {
            format!("cannot commit to the group {}: {problem}", crate::text::Quoted(&self.group))
        });
    }
}
