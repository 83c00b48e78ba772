//! What in an update makes a state's data useless, and what the caller may do about it.

use itertools::Itertools;
use qstate_proto::{ApiError, Overrides};

use super::Schema;
use super::lineage::Lineage;
use super::state::Difference;
use crate::text::{self, Quoted};
use crate::{error, expr};

/// A state whose data the next schema cannot simply take over.
pub struct Loss<'s> {
    pub state: &'s str,
    why: String,
    is_keepable: bool,
}

/// Two versions of a job, side by side.
pub struct Comparison<'s> {
    pub old: &'s Schema,
    pub new: &'s Schema,
    pub lineage: Lineage,
}

impl<'s> Comparison<'s> {
    /// How the events' time changes, if it does.
    pub fn time(&self) -> Option<Difference> {
        let show = |time: Option<&str>| time.map_or("arrival".into(), |it| Quoted(it).to_string());
        let (old, new) = (self.old.time.as_deref(), self.new.time.as_deref());
        let difference = || Difference::of("time", show(old), show(new));
        match (old, new) {
            (None, None) => None,
            (Some(old), Some(new)) if expr::means_the_same(old, new) => {
                self.lineage.changed_among(&expr::Fields::read_by(old)).map(|it| step_for(&it))
            }
            (Some(_), Some(_)) => Some(difference().keepable(true)),
            _ => Some(difference()),
        }
    }

    pub fn losses(&self) -> impl Iterator<Item = Loss<'s>> {
        let splits_differ = self.lineage.splits_differ();
        self.old.states.iter().filter_map(move |old| {
            let Some(new) = self.new.state(&old.name) else {
                let why = "is removed".to_owned();
                return Some(Loss { state: &old.name, why, is_keepable: false });
            };
            let mut all = old.differences_from(new);
            if all.is_empty() && splits_differ {
                let text = "what its events are, with a split step".to_owned();
                all.push(Difference { text, is_keepable: true });
            } else if all.is_empty() {
                all.extend(self.lineage.changed_among(&old.fields()).map(|it| step_for(&it)));
            }
            let uses_time = old.uses_time() || self.lineage.reads_event_time();
            all.extend(uses_time.then(|| self.time()).flatten());
            (!all.is_empty()).then(|| Loss {
                state: &old.name,
                why: format!("changes {}", all.iter().map(|it| &it.text).join(", and ")),
                is_keepable: all.iter().all(|it| it.is_keepable),
            })
        })
    }

    /// The error is a `conflict` that names all that would lose data or mix two meanings, or a
    /// `bad_request` for `overrides` that make no sense.
    pub fn check(&self, overrides: &Overrides) -> Result<(), ApiError> {
        self.check_names(overrides)?;
        let Overrides { reset, keep, .. } = overrides;
        let is_in = |names: &[String], loss: &Loss| names.iter().any(|name| name == loss.state);
        let is_allowed = |it: &Loss| is_in(reset, it) || (it.is_keepable && is_in(keep, it));
        let losses: Vec<_> = self.losses().filter(|loss| !is_allowed(loss)).collect();
        if losses.is_empty() {
            return Ok(());
        }
        let mut reasons = losses.iter().map(|loss| {
            let despite = if is_in(keep, loss) { ", so its data cannot be kept" } else { "" };
            format!("state '{}' {}{despite}", loss.state, loss.why)
        });
        let mut message = format!(
            "the update would lose data: {}. To erase that data, give {}",
            reasons.join("; "),
            spell("reset", reset, losses.iter()),
        );
        if losses.iter().any(|loss| loss.is_keepable) {
            let flags = spell("keep", keep, losses.iter().filter(|loss| loss.is_keepable));
            message += &format!(". If it still means the same, give {flags}");
        }
        Err(error::conflict(message))
    }

    fn check_names(&self, overrides: &Overrides) -> Result<(), ApiError> {
        let bad = |message| Err(error::bad_request(message));
        let states = self.old.states.iter().chain(&self.new.states);
        let names: Vec<_> = states.map(|it| it.name.as_str()).collect();
        let Overrides { reset, keep, drop_output, .. } = overrides;
        for (verb, given) in [("reset", reset), ("keep", keep), ("drop output", drop_output)] {
            if let Some(unknown) = given.iter().find(|name| !names.contains(&name.as_str())) {
                return bad(format!("cannot {verb}: {}", text::unknown("state", unknown, &names)));
            }
        }
        match keep.iter().find(|name| reset.contains(name)) {
            Some(both) => bad(format!("state '{both}' cannot be both reset and kept")),
            None => Ok(()),
        }
    }
}

fn step_for(field: &str) -> Difference {
    Difference { text: format!("how the steps set {}", Quoted(field)), is_keepable: true }
}

/// The flags and the parameter that name the states already `given` and those of `losses`.
fn spell<'l>(option: &str, given: &[String], losses: impl Iterator<Item = &'l Loss<'l>>) -> String {
    let mut names: Vec<_> = given.iter().map(String::as_str).collect();
    losses.for_each(|loss| names.push(loss.state));
    let flags = names.join(&format!(" --{option} "));
    format!("--{option} {flags} (over HTTP, ?{option}={})", names.join(","))
}
