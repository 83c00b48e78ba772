//! Group commit: writes whatever frames have gathered in a tail as one group, while the next gathers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::frame::Frame;
use super::job_log::{JobLog, LogError, LogWriter, ResumePoint};
use super::tail::{Ended, Tail};
use crate::exec::{self, Worker};
use crate::meter::Activity;

/// How often a group is tried again on a full disk.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Appender {
    tail: Arc<Tail>,
    log: Arc<dyn JobLog>,
    writer: Box<dyn LogWriter>,
    /// It is kept between turns only while the disk has no room for it.
    group: Vec<Frame>,
}

impl Appender {
    /// The worker ends with `tail`. If that was closed, and not paused, all its frames are durable by then.
    pub fn start(
        tail: Arc<Tail>,
        log: Arc<dyn JobLog>,
        writer: Box<dyn LogWriter>,
    ) -> io::Result<Worker> {
        let mut appender = Self { tail, log, writer, group: Vec::new() };
        Worker::spawn("log", move |patience| exec::until_error(appender.turn(patience)))
    }

    fn turn(&mut self, patience: Duration) -> Result<(), Ended> {
        if self.group.is_empty() {
            self.group = self.tail.take_group(patience)?;
        }
        let working = self.tail.stages.log.begin(Activity::Working);
        let appended = self.append();
        let ended = match self.trim().and(appended) {
            Ok(()) => return Ok(()),
            // Routers stop before the disk is full, but another program can still fill it.
            Err(LogError::Full(error)) => {
                drop(working);
                let _waiting = self.tail.stages.log.begin(Activity::DiskFull);
                match self.tail.block_until(patience.min(RETRY_PAUSE), |_| false) {
                    Ok(_) => return Ok(()),
                    Err(_) => Ended::Failed(error.into()),
                }
            }
            Err(LogError::Broken(error)) => {
                tracing::error!("{error}");
                Ended::Failed(error.into())
            }
            Err(LogError::Unavailable(problem)) => {
                tracing::warn!("{problem}");
                Ended::Lost
            }
        };
        self.tail.end(ended.clone());
        Err(ended)
    }

    fn append(&mut self) -> Result<(), LogError> {
        if !self.group.is_empty() {
            let first = self.tail.progress(|log| log.durable) + 1;
            self.writer.append(first, &self.group, &self.tail.stages.log)?;
            self.tail.publish(std::mem::take(&mut self.group));
            self.writer.after_append(&self.tail.stages.log)?;
        }
        Ok(())
    }

    /// Only partitions that apply this very tail tell it of their checkpoints.
    fn trim(&self) -> Result<(), LogError> {
        self.tail.take_checkpoints().into_iter().try_for_each(|(partition, sequence)| {
            self.log.trim(partition, ResumePoint { sequence, next_offset: 0 })
        })
    }
}
