//! Signs that a job may not be doing what was meant.

use qstate_proto::report::JobReport;

use crate::job::Plan;
use crate::log::Tally;
use crate::text::Quoted;

/// `decoded_before` has, by slot, how many records were decoded before the job used its field.
pub fn warnings(
    plan: &Plan,
    report: &JobReport,
    tally: &Tally,
    decoded_before: &[u64],
) -> Vec<String> {
    let mut warnings = plan.warnings();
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
    for state in report.states.iter().filter(|state| state.late > 0) {
        warnings.push(format!(
            "{} events came too late for state '{}'; see max_delay and allowed_lateness",
            state.late, state.name
        ));
    }
    for sink in &report.sinks {
        if let Some(problem) = &sink.condition {
            warnings.push(format!("the sink of state '{}' is failing: {problem}", sink.state));
        }
    }
    for (slot, path) in plan.fields.named() {
        let decoded_before = decoded_before.get(slot).copied().unwrap_or(0);
        if tally.decoded > decoded_before && !tally.has_seen(slot) {
            let since = if decoded_before > 0 { " since the update that added it" } else { "" };
            let field = Quoted(&path.to_string()).to_string();
            warnings.push(format!(
                "no record has the field {field}{since}; check its spelling and letter case"
            ));
        }
    }
    warnings
}
