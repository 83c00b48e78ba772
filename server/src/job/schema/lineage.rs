//! Whether a field that steps work out means the same after an update.
//!
//! A state with `key = "k"` is unchanged to the letter when `set = { k = "user" }` becomes
//! `set = { k = "item" }`, and yet would mix two kinds of key. So each field that a state reads is
//! followed back through both versions of the steps, as far as the record's own fields.

use std::collections::BTreeSet;

use crate::expr::{self, Fields, Segment};
use crate::job::spec::{StepSpec, Written};

/// One field that a step sets.
struct Derivation {
    field: String,
    expression: String,
    /// The pattern, if the step is a split.
    separator: Option<String>,
    /// What it reads, if the step is a lookup. Its expression is the key.
    lookup: Option<Looked>,
}

/// A job, a state, and the parameters that choose its windows.
type Looked = (Option<String>, String, Vec<(&'static str, String)>);

/// The fields that `steps` set, in order.
fn derivations(steps: &[StepSpec]) -> Vec<Derivation> {
    let mut all = Vec::new();
    let setting = |field: &String, to: &Written| Derivation {
        field: field.clone(),
        expression: to.text.clone(),
        separator: None,
        lookup: None,
    };
    for step in steps {
        match step {
            StepSpec::Filter(_) => {}
            StepSpec::Set(assignments) => {
                all.extend(assignments.iter().map(|(field, value)| setting(field, value)))
            }
            StepSpec::Split { field, pattern, into } => {
                all.push(Derivation {
                    separator: Some(pattern.text.clone()),
                    ..setting(into, field)
                });
            }
            StepSpec::Lookup(it) => {
                let lookup = Some((it.job.clone(), it.state.text.clone(), it.windows.clone()));
                all.push(Derivation { lookup, ..setting(&it.into, &it.key) });
            }
        }
    }
    all
}

/// The derivations of a source before an update and after it.
pub struct Lineage {
    old: Vec<Derivation>,
    new: Vec<Derivation>,
}

impl Lineage {
    pub fn between(old: &[StepSpec], new: &[StepSpec]) -> Self {
        Self { old: derivations(old), new: derivations(new) }
    }

    /// The first of the fields that is worked out in another way after the update.
    pub fn changed_among(&self, fields: &Fields) -> Option<String> {
        let mut names = names_in(fields);
        if fields.whole().is_some() {
            names.extend(self.old.iter().chain(&self.new).map(|it| it.field.clone()));
        }
        let (ends, mut checked) = ([self.old.len(), self.new.len()], BTreeSet::new());
        names.into_iter().find(|name| {
            self.sources_of(name, ends).is_none_or(|pair| !self.are_alike(pair, &mut checked))
        })
    }

    /// Whether a step made a field from the event's time.
    pub fn reads_event_time(&self) -> bool {
        self.old.iter().any(|it| Fields::read_by(&it.expression).event_time.is_some())
    }

    /// Whether a record makes other events after the update. That changes what every state counts.
    pub fn splits_differ(&self) -> bool {
        let [old, new] = [&self.old, &self.new]
            .map(|all| Vec::from_iter((0..all.len()).filter(|at| all[*at].separator.is_some())));
        let pairs = old.iter().zip(&new).map(|(old, new)| [*old, *new]);
        old.len() != new.len() || !self.are_alike(pairs.collect(), &mut BTreeSet::new())
    }

    /// The derivations that last set a field before `ends`: a pair, or none if the field is the
    /// record's own. `None` if only one version of the job sets it.
    fn sources_of(&self, name: &str, [old, new]: [usize; 2]) -> Option<Vec<[usize; 2]>> {
        let last = |all: &[Derivation]| all.iter().rposition(|it| it.field == name);
        match (last(&self.old[..old]), last(&self.new[..new])) {
            (Some(old), Some(new)) => Some(vec![[old, new]]),
            (None, None) => Some(Vec::new()),
            _ => None,
        }
    }

    /// Whether each pair, and all that it reads, means the same. `checked` has the pairs that do.
    fn are_alike(&self, mut pairs: Vec<[usize; 2]>, checked: &mut BTreeSet<[usize; 2]>) -> bool {
        while let Some(pair) = pairs.pop() {
            if !checked.insert(pair) {
                continue;
            }
            let (old, new) = (&self.old[pair[0]], &self.new[pair[1]]);
            if (&old.separator, &old.lookup) != (&new.separator, &new.lookup)
                || !expr::means_the_same(&old.expression, &new.expression)
            {
                return false;
            }
            for name in names_in(&Fields::read_by(&new.expression)) {
                let Some(sources) = self.sources_of(&name, pair) else { return false };
                pairs.extend(sources);
            }
        }
        true
    }
}

/// A step sets a whole field, so `merchant.id` depends on `merchant`.
fn names_in(fields: &Fields) -> BTreeSet<String> {
    let first_names = fields.named().filter_map(|(_, path)| match path.0.first()? {
        Segment::Name(name) => Some(name.clone()),
        Segment::Index(_) => None,
    });
    first_names.collect()
}
