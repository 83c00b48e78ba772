//! What in an update makes a state's data useless, and what the caller may do about it.

use itertools::Itertools;
use qstate_proto::{ApiError, Overrides};

use super::lineage::Lineage;
use super::state::{Difference, Feed, Kind};
use super::{Schema, SourceSchema, StateSchema};
use crate::job::Definition;
use crate::job::spec::InputSpec;
use crate::text::{self, Quoted};
use crate::{error, expr};

/// A state whose data the next schema cannot simply take over.
pub struct Loss<'s> {
    pub state: &'s str,
    why: String,
    pub is_keepable: bool,
}

/// Two versions of a job, side by side.
pub struct Comparison<'s> {
    old: &'s Schema,
    new: &'s Schema,
    /// The sources that both have.
    pub sources: Vec<SourcePair<'s>>,
}

pub struct SourcePair<'s> {
    pub old: &'s SourceSchema,
    pub new: &'s SourceSchema,
    lineage: Lineage,
}

impl SourcePair<'_> {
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

    /// How its steps give `state` other events, if they do.
    fn events_of(&self, state: &StateSchema) -> Option<Difference> {
        if self.lineage.splits_differ() {
            return Some(Difference {
                text: "what its events are, with a split step".to_owned(),
                is_keepable: true,
            });
        }
        self.lineage.changed_among(&state.fields()).map(|it| step_for(&it))
    }
}

/// The source of `old` that `source` goes on from: the one of its name, or else one that has been renamed,
/// since it was the only one or a state that came from it alone now comes from this.
fn predecessor<'s>(
    source: &SourceSchema,
    old: &'s Schema,
    new: &Schema,
) -> Option<&'s SourceSchema> {
    let is_gone = |it: &&SourceSchema| new.sources.iter().all(|new| new.name != it.name);
    let heir_of = |gone: &SourceSchema| {
        let own = old.states.iter().filter(|it| it.feed == Feed::Sources(vec![gone.name.clone()]));
        let mut feeds = own.filter_map(|it| new.state(&it.name)).map(|it| it.feed.clone());
        feeds.find(|it| matches!(it, Feed::Sources(names) if names.len() == 1))
    };
    let declared = |it: &Schema| it.sources.iter().filter(|it| it.history_of.is_none()).count();
    let is_only = declared(old) == 1 && declared(new) == 1;
    let is_renamed = |it: &&SourceSchema| {
        source.history_of.or(it.history_of).is_none()
            && (is_only || heir_of(it) == Some(Feed::Sources(vec![source.name.clone()])))
    };
    old.sources
        .iter()
        .find(|it| it.name == source.name)
        .or_else(|| old.sources.iter().filter(is_gone).find(is_renamed))
}

impl<'s> Comparison<'s> {
    /// Without their `definitions`, the steps are taken to be the same. A stored job file need not be valid any more.
    pub fn new(old: &'s Schema, new: &'s Schema, definitions: Option<[&Definition; 2]>) -> Self {
        let specs = definitions.map(|both| {
            both.map(|it| if let Definition::File(file) = it { file.read().0 } else { None })
        });
        let steps = |version: usize, source: &SourceSchema| {
            let spec = specs.as_ref()?[version].as_ref()?;
            Some(
                &spec
                    .sources
                    .iter()
                    .find(|it| it.name == InputSpec::declared_name(&source.name))?
                    .steps[..],
            )
        };
        let pair = |source: &'s SourceSchema| {
            let earlier = predecessor(source, old, new)?;
            let lineage = Lineage::between(
                steps(0, earlier).unwrap_or_default(),
                steps(1, source).unwrap_or_default(),
            );
            Some(SourcePair { old: earlier, new: source, lineage })
        };
        Self { old, new, sources: new.sources.iter().filter_map(pair).collect() }
    }

    /// All that `new` does differently.
    fn differences(&self, old: &StateSchema, new: &StateSchema) -> Vec<Difference> {
        let mut all = old.differences_from(new);
        let (Feed::Sources(from), Feed::Sources(to)) = (&old.feed, &new.feed) else {
            if all.is_empty() && !old.feed.is_stage_like(&new.feed) {
                all.push(Difference {
                    text: "its 'from', 'join' or 'where'".to_owned(),
                    is_keepable: false,
                });
            }
            return all.into_iter().map(|it| it.keepable(false)).collect();
        };
        let kept = Vec::from_iter(
            self.sources
                .iter()
                .filter(|it| from.contains(&it.old.name) && to.contains(&it.new.name)),
        );
        if kept.len() < from.len().max(to.len()) {
            let [was_timed, is_timed] = [(self.old, from), (self.new, to)].map(|(job, names)| {
                job.sources.iter().any(|it| names.contains(&it.name) && it.time.is_some())
            });
            let [from, to] = [from, to].map(|names| Quoted(&names.join(", ")).to_string());
            all.push(Difference::of("sources", from, to).keepable(was_timed == is_timed));
        }
        if all.is_empty() {
            all.extend(kept.iter().find_map(|it| it.events_of(old)));
        }
        all.extend(
            kept.iter()
                .filter(|it| old.uses_time() || it.lineage.reads_event_time())
                .find_map(|it| it.time()),
        );
        all
    }

    /// A state that comes from one that loses its rows, or shows them anew, could not take the old ones back.
    pub fn losses(&self, overrides: &Overrides) -> Vec<Loss<'s>> {
        let own = self.old.states.iter().filter(|it| it.is_declared());
        let mut losses = Vec::from_iter(own.clone().filter_map(|old| {
            let Some(new) = self.new.state(&old.name) else {
                return Some(Loss {
                    state: &old.name,
                    why: "is removed".to_owned(),
                    is_keepable: false,
                });
            };
            let all = self.differences(old, new);
            (!all.is_empty()).then(|| Loss {
                state: &old.name,
                why: format!("changes {}", all.iter().map(|it| &it.text).join(", and ")),
                is_keepable: all.iter().all(|it| it.is_keepable),
            })
        }));
        let has_new_rows = |name: &str, losses: &[Loss]| {
            let is_in = |names: &[String]| names.iter().any(|it| it == name);
            is_in(&overrides.reset)
                || losses
                    .iter()
                    .any(|it| it.state == name && !(it.is_keepable && is_in(&overrides.keep)))
                || self
                    .old
                    .state(name)
                    .zip(self.new.state(name))
                    .is_some_and(|(old, new)| !new.is_shown_like(old))
        };
        while let Some((state, from)) =
            own.clone().filter(|it| losses.iter().all(|loss| loss.state != it.name)).find_map(
                |it| Some((&it.name, it.feed.upstream().find(|from| has_new_rows(from, &losses))?)),
            )
        {
            losses.push(Loss {
                state,
                why: format!("comes from '{from}', whose rows change"),
                is_keepable: false,
            });
        }
        losses
    }

    /// The error is a `conflict` that names all that would lose data or mix two meanings, or a
    /// `bad_request` for `overrides` that make no sense.
    pub fn check(&self, overrides: &Overrides) -> Result<(), ApiError> {
        self.check_names(overrides)?;
        let Overrides { reset, keep, .. } = overrides;
        let is_in = |names: &[String], loss: &Loss| names.iter().any(|name| name == loss.state);
        let is_allowed = |it: &Loss| is_in(reset, it) || (it.is_keepable && is_in(keep, it));
        let losses: Vec<_> =
            self.losses(overrides).into_iter().filter(|loss| !is_allowed(loss)).collect();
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
        if losses
            .iter()
            .any(|loss| self.new.state(loss.state).is_some_and(|it| it.kind == Kind::Aggregates))
        {
            message += ". To work it out again from history, set backfill = true";
        }
        if losses.iter().any(|loss| loss.is_keepable) {
            let flags = spell("keep", keep, losses.iter().filter(|loss| loss.is_keepable));
            message += &format!(". If it still means the same, give {flags}");
        }
        Err(error::conflict(message))
    }

    fn check_names(&self, overrides: &Overrides) -> Result<(), ApiError> {
        let bad = |message| Err(error::bad_request(message));
        let states = self.old.states.iter().chain(&self.new.states).filter(|it| it.is_declared());
        let names: Vec<_> = states.map(StateSchema::owner).collect();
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
