//! Putting users' text into messages.

use std::borrow::Cow;
use std::fmt;

/// Something that a user wrote cannot be used, such as a flag, a setting or an expression. The text says
/// why, and there is nothing to do but show it.
#[derive(Debug, Clone, PartialEq, thiserror::Error, derive_more::From)]
#[error("{0}")]
#[from(String, &str)]
pub struct Invalid(pub String);

impl From<Invalid> for String {
    fn from(invalid: Invalid) -> Self {
        invalid.0
    }
}

/// The start of `text`, of at most `max_bytes`, with an ellipsis if there was more.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    match text.split_at(text.floor_char_boundary(max_bytes)) {
        (all, "") => all.to_owned(),
        (start, _) => format!("{start}…"),
    }
}

/// Shows users' text in quotes, cut short, and with nothing that a terminal would act on.
pub struct Quoted<'a>(pub &'a str);

impl Quoted<'_> {
    pub const MAX_BYTES: usize = 120;
}

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", printable(&excerpt(self.0, Self::MAX_BYTES)))
    }
}

/// `text` with its control characters escaped.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A value as Redis holds it: text without its quotes and escapes, and anything else as JSON.
pub fn bare_json(json: &str) -> Cow<'_, str> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => json.into(),
        Some(text) if !text.contains('\\') => text.into(),
        Some(_) => serde_json::from_str(json).map_or(Cow::Borrowed(json), Cow::Owned),
    }
}

/// The one of `known` that `given` is most likely a typo for.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = excerpt(given, 64).to_lowercase();
    // The first measure is blind to swapped letters in a short name.
    let likeness = |name: &'a str| {
        let known = name.to_lowercase();
        let is_one_typo = given.len() > 2 && strsim::osa_distance(&given, &known) == 1;
        (strsim::jaro_winkler(&given, &known).max(if is_one_typo { 0.9 } else { 0.0 }), name)
    };
    let best = known.into_iter().map(likeness).max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(likeness, _)| *likeness >= 0.7).map(|(_, name)| name)
}

/// Says that `given` is no valid `what`, and offers the nearest valid name or else all of them.
pub fn unknown(what: &str, given: &str, known: &[&str]) -> String {
    let hint = match nearest(given, known.iter().copied()) {
        Some(name) => format!("did you mean '{name}'?"),
        None => format!("expected one of: {}", known.join(", ")),
    };
    format!("unknown {what} {}; {hint}", Quoted(given))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_is_short_and_inert() {
        assert_eq!(Quoted("a\u{1b}[2J\n").to_string(), r"'a\u{1b}[2J\n'");
        assert_eq!(excerpt("größe", 3), "gr…");
    }

    #[test]
    fn a_slip_gets_its_nearest_name() {
        let known = ["count", "sum"];
        assert_eq!(unknown("word", "cuont", &known), "unknown word 'cuont'; did you mean 'count'?");
        assert_eq!(unknown("word", "x", &known), "unknown word 'x'; expected one of: count, sum");
    }
}
