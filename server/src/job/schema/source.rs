//! What one source's marks and watermarks depend on.

use qstate_proto::ApiError;
use serde::{Deserialize, Serialize};

use super::Revision;
use crate::error::conflict;
use crate::format::Format;
use crate::job::SourcePlan;
use crate::job::spec::shares_marks;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceSchema {
    /// The revision that added it, and its stream then.
    pub id: (Revision, usize),
    pub name: String,
    /// By slot: the field of the record that fills it, if one does.
    pub fields: Vec<Option<String>>,
    /// The expression for an event's time, unless that is its arrival.
    pub time: Option<String>,
    /// Watermarks from before this revision are of another time.
    pub time_since: Revision,
    pub(super) place: Place,
    /// Marks from before this revision are of another place.
    pub marks_since: Revision,
    /// If it ended before this revision, it may have more.
    pub place_since: Revision,
    /// In a backfill: the stream whose past it reads.
    pub history_of: Option<usize>,
    pub has_own_clock: bool,
}

/// What a source reads.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// What its marks are places in.
    medium: String,
    /// Which part of that it reads.
    extent: String,
    reads_csv_files: bool,
}

impl SourceSchema {
    pub(super) fn of(plan: &SourcePlan) -> Self {
        let (medium, extent) = plan.source.medium_and_extent();
        let is_csv = |hint| plan.input.format_for(hint, &plan.fields) == Format::Csv;
        let place = Place {
            medium,
            extent,
            reads_csv_files: plan.source.format_hint().is_some_and(is_csv),
        };
        let mut fields = vec![None; plan.fields.slot_count()];
        plan.fields.named().for_each(|(slot, path)| fields[slot] = Some(path.to_string()));
        let time = plan.time.as_ref().map(|time| time.spec.field.text.clone());
        Self {
            id: (0, plan.stream),
            name: plan.name.clone(),
            fields,
            time,
            place,
            history_of: plan.history_of,
            has_own_clock: plan.has_own_clock(),
            ..Self::default()
        }
    }

    /// Goes on from `old`, from `revision` on.
    pub(super) fn take_over(
        &mut self,
        old: &Self,
        revision: Revision,
        has_new_time: bool,
    ) -> Result<(), ApiError> {
        let (from, to) = (&old.place, &self.place);
        if to.reads_csv_files && !from.reads_csv_files && from.extent == to.extent {
            return Err(conflict(
                "the source's files cannot become CSV, since the job is past where their headers \
                 would be; give it other files",
            ));
        }
        let since = |has_changed: bool, before| if has_changed { revision } else { before };
        (self.id, self.time_since) = (old.id, since(has_new_time, old.time_since));
        self.marks_since = since(!shares_marks(&from.medium, &to.medium), old.marks_since);
        self.place_since = since(from != to, old.place_since);
        Ok(())
    }
}
