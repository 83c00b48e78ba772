//! Signs that a job may not be doing what was meant.

use qstate_proto::report::JobReport;

use crate::job::Plan;
use crate::log::Tally;
use crate::text::Quoted;

pub fn warnings(plan: &Plan, report: &JobReport, tally: &Tally) -> Vec<String> {
    let mut warnings = Vec::new();
    let events = report.events;
    if events.rejected > 0 {
        warnings.push(format!(
            "{} of {} records were rejected; see the job's rejects",
            events.rejected, events.received
        ));
    }
    for state in report.states.iter().filter(|state| state.rejected > 0) {
        warnings.push(format!(
            "state '{}' rejected {} of its events; see the job's rejects",
            state.name, state.rejected
        ));
    }
    if tally.decoded > 0 {
        for (_, path) in plan.fields.named().filter(|(slot, _)| !tally.has_seen(*slot)) {
            warnings.push(format!(
                "no record has the field {}; check its spelling and letter case",
                Quoted(&path.to_string())
            ));
        }
    }
    warnings
}
