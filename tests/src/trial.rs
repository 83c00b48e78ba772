//! A job tried on a sample, with no server.

use serde_json::{Value, json};

use crate::{Launch, Output, Process};

/// What `qstate-server check JOB --sample FILE` printed.
#[derive(Debug)]
pub struct Trial(pub Output);

impl Trial {
    /// Tries a job on a file with this name and content.
    #[track_caller]
    pub fn of(job_file: &str, name: &str, sample: impl AsRef<[u8]>) -> Self {
        let launch = Launch::check().job(job_file).file(name, sample).flag("--sample", name);
        Self(Process::run(&mut launch.command()))
    }

    /// Every entry, as `{state: {key: value}}`.
    #[track_caller]
    pub fn states(&self) -> Value {
        let mut states = json!({});
        for line in self.0.stdout.lines() {
            let entry: Value = serde_json::from_str(line).expect("each line is JSON");
            let [state, key] = ["state", "key"].map(|name| entry[name].as_str().expect(name));
            assert!(states[state].get(key).is_none(), "printed twice: {line}");
            states[state][key] = entry["value"].clone();
        }
        states
    }

    /// The line of each reject that is shown, in order.
    pub fn rejected_lines(&self) -> Vec<u64> {
        let number = |reject: &str| reject.split(':').next().unwrap().parse().unwrap();
        self.remarks("reject: line ").into_iter().map(number).collect()
    }

    /// The warnings.
    pub fn warnings(&self) -> Vec<&str> {
        self.remarks("warning: ")
    }

    fn remarks(&self, prefix: &str) -> Vec<&str> {
        self.0.stderr.lines().filter_map(|line| line.strip_prefix(prefix)).collect()
    }
}
