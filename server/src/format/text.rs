//! Text: a record is a line, with the field `line` and one for each named group of the pattern.

use bumpalo::Bump;
use regex::CaptureLocations;

use super::Options;
use super::encoding::DAMAGE;
use crate::expr::{Datum, DecimalMark, Fault, Fields};

pub const LINE: &str = "line";

pub struct Decoder {
    /// Each field's name, its group or `None` for the line, and its slot if the job uses it.
    fields: Vec<(String, Option<usize>, Option<usize>)>,
    whole: Option<usize>,
    locations: Option<CaptureLocations>,
}

impl Decoder {
    pub fn new(options: &Options, used: &Fields) -> Self {
        let groups = options.pattern.iter().flat_map(|pattern| pattern.capture_names().enumerate());
        let named = groups.filter_map(|(group, name)| Some((name?, Some(group))));
        let slot_of = |name: &str| {
            used.named().find(|(_, path)| path.to_string() == name).map(|(slot, _)| slot)
        };
        let field = |(name, group): (&str, _)| (name.to_owned(), group, slot_of(name));
        let fields = std::iter::once((LINE, None)).chain(named).map(field);
        let locations = options.pattern.as_ref().map(regex::Regex::capture_locations);
        Self { fields: fields.collect(), whole: used.whole(), locations }
    }

    /// The slots of the fields that a line has.
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.fields.iter().filter_map(|(.., slot)| *slot)
    }

    /// Whether a used group of the line that was decoded last borders on bytes that are not text,
    /// and so may be only a part of its field.
    pub fn stopped_at_damage(&self, line: &str) -> bool {
        let used = self.fields.iter().filter(|(.., slot)| slot.or(self.whole).is_some());
        used.filter_map(|(_, group, _)| self.locations.as_ref()?.get((*group)?))
            .any(|(start, end)| line[..start].ends_with(DAMAGE) || line[end..].starts_with(DAMAGE))
    }

    pub fn decode<'a>(
        &mut self,
        line: &'a str,
        options: &Options,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<(), Fault> {
        if let (Some(pattern), Some(locations)) = (&options.pattern, &mut self.locations)
            && pattern.captures_read(locations, line).is_none()
        {
            return Err(Fault::new("the line does not match the pattern"));
        }
        let datum = |group: Option<usize>| {
            let range = group.map_or(Some((0, line.len())), |it| self.locations.as_ref()?.get(it));
            let text = range.map_or("", |(start, end)| &line[start..end]);
            options.cell(text, options.decimal.unwrap_or(DecimalMark::Point), arena)
        };
        for (_, group, slot) in &self.fields {
            if let Some(slot) = slot {
                slots[*slot] = datum(*group);
            }
        }
        if let Some(slot) = self.whole {
            // With a pattern, the line would only repeat the groups.
            let shown = self.fields.iter().skip(usize::from(self.fields.len() > 1));
            slots[slot] = options
                .record(shown.map(|(name, group, _)| (name.as_str(), datum(*group))), arena)?;
        }
        Ok(())
    }
}
