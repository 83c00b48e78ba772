//! When a partition checkpoints.
//!
//! The log is what makes events durable, so a checkpoint is only for bounding the time that a replay
//! would take and the size of the log. This reads the machine's clock, which is safe because results
//! do not depend on when checkpoints happen.

use std::time::{Duration, Instant};

use crate::meter::Activity;
use crate::time::instant;

/// A partition's share of a replay may take about this long.
const REPLAY_TIME: Duration = Duration::from_millis(250);
/// Unless checkpoints would then take more than one part in this many of a task's time.
const WORK_PER_CHECKPOINT: u32 = 8;
/// A quiet partition checkpoints after this long, since until it does it pins the log.
const MAX_AGE: Duration = Duration::from_secs(60);
pub const RETRY_AFTER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Schedule {
    max_log_bytes: usize,
    /// Of the frames applied since the last checkpoint.
    log_bytes: usize,
    work: Duration,
    oldest: Option<Instant>,
    last_took: Duration,
    is_hurried: bool,
    /// With what was in the way of the last try.
    not_before: Option<(Instant, Activity)>,
}

impl Schedule {
    /// Partitions get different shares of `max_log_bytes`, so that they do not all stop at once.
    pub fn new(max_log_bytes: usize, partition: u32, partitions: u32) -> Self {
        let stagger = max_log_bytes / 4 / partitions as usize * partition as usize;
        Self { max_log_bytes: max_log_bytes / 2 + stagger, ..Self::default() }
    }

    pub fn applied(&mut self, frame_bytes: usize, began: Instant) {
        self.log_bytes += frame_bytes;
        self.work += instant() - began;
        self.oldest.get_or_insert(began);
    }

    /// Makes a checkpoint due now.
    pub fn hurry(&mut self) {
        self.is_hurried = true;
        self.oldest.get_or_insert_with(instant);
    }

    pub fn has_unsaved_frames(&self) -> bool {
        self.oldest.is_some()
    }

    /// Whether the log would outgrow its bound if the partition went on without a checkpoint.
    pub fn is_log_full(&self) -> bool {
        self.log_bytes >= self.max_log_bytes
    }

    pub fn is_due(&self) -> bool {
        self.is_hurried
            || self.is_log_full()
            || self.work >= REPLAY_TIME.max(self.last_took * WORK_PER_CHECKPOINT)
            || self.oldest.is_some_and(|oldest| instant() - oldest >= MAX_AGE)
    }

    /// When a checkpoint is due even if no more frames come.
    pub fn deadline(&self) -> Option<Instant> {
        self.oldest.map(|oldest| oldest + MAX_AGE)
    }

    /// What was in the way of the last try, if it is too soon for another.
    pub fn postponed_for(&self) -> Option<Activity> {
        self.not_before.filter(|(moment, _)| instant() < *moment).map(|(_, obstacle)| obstacle)
    }

    /// How long the task may sleep without missing a checkpoint.
    pub fn max_sleep(&self) -> Option<Duration> {
        let age = instant() - self.oldest?;
        Some(if self.not_before.is_some() { RETRY_AFTER } else { MAX_AGE.saturating_sub(age) })
    }

    pub fn postpone(&mut self, obstacle: Activity) {
        self.not_before = Some((instant() + RETRY_AFTER, obstacle));
    }

    pub fn checkpointed(&mut self, began: Instant) {
        (self.log_bytes, self.work, self.oldest, self.not_before) = (0, Duration::ZERO, None, None);
        (self.last_took, self.is_hurried) = (instant() - began, false);
    }
}
