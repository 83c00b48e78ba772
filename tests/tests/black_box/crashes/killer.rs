//! Kills a server at the moments that are hardest on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use qstate_proto::report::{JobReport, JobStatus};
use qstate_tests::{Server, eventually};

use crate::fixtures::files_in;

const KILLS: u32 = 20;
const KILLS_MID_CHECKPOINT: u32 = 5;

/// Keeps the score of kills that found the job `shop` at work.
#[derive(Debug, Default)]
pub struct Killer {
    attempts: u32,
    kills: u32,
    mid_checkpoint: u32,
}

impl Killer {
    pub fn has_had_enough(&self) -> bool {
        let enough = self.kills >= KILLS && self.mid_checkpoint >= KILLS_MID_CHECKPOINT;
        assert!(enough || self.attempts < 20 * KILLS, "too few kills landed: {self:?}");
        enough
    }

    /// Kills the server and brings it back, or returns false if the job finishes first.
    pub fn strike(&mut self, server: &mut Server) -> bool {
        self.attempts += 1;
        let shop = server.job("shop");
        let directory = server.directory_of(&shop);
        let is_finished = |report: &JobReport| report.status == JobStatus::Finished;

        let old_markers = checkpoint_markers(&directory);
        let is_checkpointing =
            || checkpoint_markers(&directory).iter().any(|marker| !old_markers.contains(marker));
        let accepted = shop.report().events.accepted;
        let report = shop.wait_for("the job takes more events", |report| {
            report.events.accepted > accepted || is_finished(report)
        });
        let mut finished = is_finished(&report);
        if self.attempts.is_multiple_of(2) {
            eventually("a checkpoint begins", || {
                finished = is_finished(&shop.report());
                finished || is_checkpointing()
            });
        }
        if finished {
            return false;
        }

        let seen = applied(&report);
        server.kill();
        self.kills += 1;
        self.mid_checkpoint += u32::from(is_checkpointing());

        if self.attempts.is_multiple_of(5) {
            // Once more while it recovers, with no wait for its partitions.
            server.respawn();
            server.kill();
        }
        server.start_again();
        let recovered = applied(&shop.report());
        assert!(recovered >= seen, "the job had applied {seen} events, and now {recovered}");
        true
    }
}

fn applied(report: &JobReport) -> u64 {
    report.states[0].applied
}

/// The files that mark checkpoints under way. Their times tell them from those of an earlier kill.
fn checkpoint_markers(job_directory: &Path) -> Vec<(PathBuf, SystemTime)> {
    let with_time = |path: PathBuf| {
        let modified = fs::metadata(&path).ok()?.modified().unwrap();
        Some((path, modified))
    };
    files_in(job_directory, "checkpoint").into_iter().filter_map(with_time).collect()
}
