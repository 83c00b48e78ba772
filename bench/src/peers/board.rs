//! The table of all contenders' figures, and by how much qstate leads each peer.

use crate::samples::Samples;
use crate::table::{Table, Target, grouped};
use crate::usage::Usage;

/// What one run came to.
#[derive(Clone, Copy)]
pub struct Score {
    pub figure: f64,
    pub usage: Usage,
}

#[derive(Clone, Copy)]
pub enum Unit {
    /// Of these things. More is better.
    PerSecond(&'static str),
    /// In this unit. Less is better.
    Time(&'static str),
}

/// Above 1, qstate is ahead.
pub struct Lead {
    pub name: String,
    pub ratio: f64,
    pub target: f64,
}

pub struct Board {
    pub table: Table,
    pub leads: Vec<Lead>,
}

impl Default for Board {
    fn default() -> Self {
        let heading = [
            "Work",
            "By",
            "Runs",
            "Median (range)",
            "CPU s",
            "Peak MiB",
            "qstate's lead",
            "Target",
        ];
        Self { table: Table::new("qstate beside its peers", &heading), leads: Vec::new() }
    }
}

impl Board {
    /// Each peer comes with its name, and the lead that qstate is to have over it.
    pub fn add(&mut self, work: &str, unit: Unit, ours: &[Score], peers: &[(&str, &[Score], f64)]) {
        let median = |scores: &[Score]| Samples::of(scores.iter().map(|it| it.figure)).median();
        self.row(work, "qstate", unit, ours, ["", ""]);
        for &(peer, theirs, target) in peers {
            let ratio = match unit {
                Unit::PerSecond(_) => median(ours) / median(theirs),
                Unit::Time(_) => median(theirs) / median(ours),
            };
            self.row("", peer, unit, theirs, [&format!("{ratio:.2}"), &format!("{target:.2}")]);
            let name = format!("{work}, against {peer}");
            self.table.check(&name, ratio, Target::AtLeast(target));
            self.leads.push(Lead { name, ratio, target });
        }
    }

    /// Puts their geometric mean in the place of all leads but the `earlier` ones. Their rows stay.
    pub fn summarize(&mut self, name: &str, earlier: usize, target: f64) {
        let leads = self.leads.split_off(earlier);
        let ratio = (leads.iter().map(|it| it.ratio.ln()).sum::<f64>() / leads.len() as f64).exp();
        self.table.check(name, ratio, Target::AtLeast(target));
        self.leads.push(Lead { name: name.to_owned(), ratio, target });
    }

    /// Holds qstate's peak to what its `--memory` allows.
    pub fn check_memory(&mut self, work: &str, ours: &[Score], memory_mib: u32) {
        let peak = ours.iter().map(|it| it.usage.peak_mib).fold(0.0, f64::max);
        self.table.check(
            format!("{work}, peak MiB"),
            peak,
            Target::Under(1.25 * f64::from(memory_mib) + 32.0),
        );
    }

    fn row(&mut self, work: &str, by: &str, unit: Unit, scores: &[Score], lead: [&str; 2]) {
        let of = |part: fn(&Score) -> f64| Samples::of(scores.iter().map(part));
        let figures = match unit {
            Unit::PerSecond(things) => format!("{} {things}/s", of(|it| it.figure)),
            Unit::Time(unit) => format!("{} {unit}", of(|it| it.figure)),
        };
        let cpu = format!("{:.1}", of(|it| it.usage.cpu_seconds).median());
        let peak = grouped(of(|it| it.usage.peak_mib).median());
        eprintln!("{work} {by}: {figures}, {cpu} s of CPU, {peak} MiB {}", lead[0]);
        self.table.row(&[&work, &by, &scores.len(), &figures, &cpu, &peak, &lead[0], &lead[1]]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lead_is_more_of_a_rate_and_less_of_a_time() {
        let (mut board, score) =
            (Board::default(), |figure| [Score { figure, usage: Usage::default() }]);
        board.add("rate", Unit::PerSecond("events"), &score(6.0), &[("peer", &score(2.0), 3.0)]);
        assert!(!board.table.missed_a_target());
        board.add("time", Unit::Time("ms"), &score(4.0), &[("peer", &score(2.0), 1.0)]);
        assert!(board.table.missed_a_target());
        assert!(board.leads.iter().map(|it| it.ratio).eq([3.0, 0.5]));
    }
}
