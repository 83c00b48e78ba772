//! Checks the settings for reading records, which a job file and the Rust builder spell alike.

use encoding_rs::Encoding;

use crate::expr;
use crate::format::Quote;
use crate::text::{self, Invalid, Quoted};

pub fn line_pattern(text: &str) -> Result<regex::Regex, Invalid> {
    let pattern = expr::regex(text)?;
    if pattern.capture_names().flatten().next().is_none() {
        return Err(r"the pattern has no named group, such as (?<status>\d+)".into());
    }
    Ok(pattern)
}

pub fn encoding(label: &str) -> Result<&'static Encoding, Invalid> {
    let spellings = [label.to_owned(), label.replace('_', "-"), label.replace(['-', '_'], "")];
    let known = spellings.iter().find_map(|it| Encoding::for_label_no_replacement(it.as_bytes()));
    // In ISO-2022-JP, a newline's byte can be part of another character.
    let known = known.filter(|known| *known != encoding_rs::ISO_2022_JP);
    let usual =
        ["utf-8", "utf-16le", "utf-16be", "windows-1252", "windows-1251", "shift_jis", "gbk"];
    known.ok_or_else(|| text::unknown("encoding", label, &usual).into())
}

pub fn delimiter(text: &str) -> Result<u8, Invalid> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err(Invalid(format!(
            "the delimiter must be one ASCII character, such as \";\" or \"\\t\", not {}",
            Quoted(text)
        ))),
    }
}

pub fn quote(text: &str) -> Result<Quote, Invalid> {
    Ok(sign(text, "quote", "'\"'")?.map_or(Quote::Off, Quote::Given))
}

pub fn escape(text: &str) -> Result<Option<u8>, Invalid> {
    sign(text, "escape", r#""\\""#)
}

fn sign(text: &str, setting: &str, example: &str) -> Result<Option<u8>, Invalid> {
    match text.as_bytes() {
        [] => Ok(None),
        [sign] if sign.is_ascii_punctuation() => Ok(Some(*sign)),
        _ => Err(Invalid(format!(
            "the {setting} must be one ASCII sign, such as {example}, or \"\" for none, not {}",
            Quoted(text)
        ))),
    }
}
