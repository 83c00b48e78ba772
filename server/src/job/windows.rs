//! The parameters that choose a key's windows, in a read or a lookup.

use jiff::tz::TimeZone;
use qstate_proto::wire::{At, WindowQuery};

use crate::expr::{Datum, TimeReader};
use crate::text::{Invalid, Quoted};
use crate::time::{self, Millis};

pub const WINDOW_PARAMETERS: [&str; 8] =
    ["from", "to", "windows", "merge", "last", "spans", "at", "step"];

/// Gives the text of each parameter that there is.
struct Parameters<F>(F);

impl<F: FnMut(&'static str) -> Option<String>> Parameters<F> {
    fn parsed<T, E: std::fmt::Display>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Invalid> {
        let parse = |text: String| {
            parse(&text).map_err(|error| format!("{name}={}: {error}", Quoted(&text)).into())
        };
        self.0(name).map(parse).transpose()
    }
}

/// The query, if any of its parameters is given, and for `spans` each as it was written. A time
/// without an offset is in `zone`.
pub fn window_query(
    parameters: impl FnMut(&'static str) -> Option<String>,
    zone: Option<&TimeZone>,
) -> Result<(Option<WindowQuery>, Vec<String>), Invalid> {
    let mut parameters = Parameters(parameters);
    let instant = |text: &str| instant(text, zone);
    let (from, to) = (parameters.parsed("from", instant)?, parameters.parsed("to", instant)?);
    let limit = parameters.parsed("windows", str::parse::<u32>)?;
    let merge = parameters.parsed("merge", str::parse::<bool>)?.unwrap_or(false);
    let last = parameters.parsed("last", time::duration)?;
    let spans = parameters.parsed("spans", |list| {
        list.split(',')
            .map(|span| Ok((span.trim().to_owned(), time::duration(span)?)))
            .collect::<Result<(Vec<_>, Vec<_>), Invalid>>()
    })?;
    let at = parameters.parsed("at", |at| {
        if at == "latest" { Ok(At::Latest) } else { instant(at).map(At::Time) }
    })?;

    if let Some(step) = parameters.parsed("step", time::duration)? {
        let is_alone =
            limit.is_none() && !merge && last.is_none() && spans.is_none() && at.is_none();
        let range = from.zip(to).filter(|_| is_alone);
        let (from, to) = range.ok_or_else(|| {
            Invalid::from("'step' needs 'from' and 'to', and takes no other window parameter")
        })?;
        return Ok((Some(WindowQuery::Steps { from, to, step }), Vec::new()));
    }
    let has_range = from.is_some() || to.is_some() || limit.is_some();
    let trailing = |spans| Some(WindowQuery::Trailing { spans, at: at.unwrap_or_default() });
    Ok(match (last, spans) {
        (Some(_), Some(_)) => return Err(Invalid::from("give either 'last' or 'spans'")),
        (Some(_), _) | (_, Some(_)) if has_range => {
            return Err(Invalid::from(
                "'last' and 'spans' end at 'at', and take no 'from', 'to' or 'windows'",
            ));
        }
        (Some(span), None) => (trailing(vec![span]), Vec::new()),
        (None, Some((names, spans))) => (trailing(spans), names),
        (None, None) if at.is_some() && (has_range || merge) => {
            return Err(Invalid::from("'at' stands alone, or goes with 'last' or 'spans'"));
        }
        (None, None) if let Some(at) = at => (Some(WindowQuery::Holding { at }), Vec::new()),
        (None, None) if merge && limit.is_some() => {
            return Err(Invalid::from(
                "'merge' takes all the windows from 'from' to 'to', so 'windows' does not apply",
            ));
        }
        (None, None) if merge => (Some(WindowQuery::Merge { from, to }), Vec::new()),
        (None, None) => (has_range.then_some(WindowQuery::List { from, to, limit }), Vec::new()),
    })
}

fn instant(text: &str, zone: Option<&TimeZone>) -> Result<Millis, &'static str> {
    // The epoch is the same in every unit, and is a common way to say "from the start".
    if text == "0" {
        return Ok(0);
    }
    let reader =
        TimeReader { zone: zone.cloned().unwrap_or(TimeZone::UTC), ..TimeReader::default() };
    // The plus of an offset that was not escaped arrives as a space.
    let spellings = [text.to_owned(), text.replace(' ', "+")];
    let time = spellings.iter().find_map(|text| reader.read(Datum::Text(text)).ok());
    time.ok_or("expected a time such as 2024-03-05T14:00:00Z, or a date")
}
