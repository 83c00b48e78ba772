//! All that is wrong with a job, so that it can be mended in one go.

use itertools::Itertools;

use crate::text;

/// Past this many, more problems only bury the first ones.
const MAX_PROBLEMS: usize = 50;

/// All that is wrong with a job, in the order of its lines.
#[derive(Debug, Default, thiserror::Error)]
#[error("{}", .0.iter().map(show).join("\n"))]
pub struct Problems(Vec<(Option<usize>, String)>);

impl Problems {
    /// A problem that has no line.
    pub fn one(message: impl ToString) -> Self {
        Self(vec![(None, message.to_string())])
    }

    pub fn add(&mut self, line: Option<usize>, message: impl ToString) {
        // A state is compiled once for each of its sources.
        let problem = (line, message.to_string());
        if !self.0.contains(&problem) {
            self.0.insert(self.0.partition_point(|(other, _)| *other <= line), problem);
        }
        self.0.truncate(MAX_PROBLEMS);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn show((line, message): &(Option<usize>, String)) -> String {
    let place = line.map(|line| format!("line {line}: ")).unwrap_or_default();
    place + &text::printable(message)
}
