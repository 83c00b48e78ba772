//! The dot commands that take the same flags as the `qstate` commands of their names.

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::elements::ElementFlags;
use crate::gather::StateKeys;
use crate::outcome::Failure;
use crate::read::{FieldFlags, WindowFlags};
use crate::scan::{ScanFlags, TopFlags};
use crate::watch::Watched;

#[derive(Debug, PartialEq, Parser)]
#[command(multicall = true)]
pub enum Flagged {
    Scan {
        #[command(flatten)]
        scan: ScanFlags,
        #[command(flatten)]
        fields: FieldFlags,
        #[command(flatten)]
        windows: WindowFlags,
    },

    Top {
        #[command(flatten)]
        top: TopFlags,
        #[command(flatten)]
        fields: FieldFlags,
        #[command(flatten)]
        windows: WindowFlags,
    },

    Elements {
        #[command(flatten)]
        elements: ElementFlags,
        #[command(flatten)]
        windows: WindowFlags,
    },

    /// Like `qstate get` with `--field`.
    Fields {
        #[arg(allow_negative_numbers = true)]
        key: String,
        #[arg(required = true, allow_negative_numbers = true, value_name = "FIELD")]
        fields: Vec<String>,
        #[command(flatten)]
        windows: WindowFlags,
    },

    Read {
        #[command(flatten)]
        reads: StateKeys,
        #[command(flatten)]
        windows: WindowFlags,
    },

    Watch {
        #[command(flatten)]
        watched: Watched,
        #[command(flatten)]
        fields: FieldFlags,
        #[command(flatten)]
        windows: WindowFlags,
    },
}

impl Flagged {
    /// `text` is a line without its dot.
    pub fn parse_line(text: &str) -> Result<Self, Failure> {
        // A variable that was meant for a command must not colour every line of a session.
        let grammar = Self::command().mut_subcommands(|command| {
            command.disable_help_flag(true).mut_args(|flag| flag.env(None))
        });
        let matches = grammar.try_get_matches_from(words(text)?);
        matches.and_then(|matches| Self::from_arg_matches(&matches)).map_err(|mistake| {
            let text = mistake.to_string();
            let gist = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            Failure::new(format!("{}; see .help", gist.trim_end()))
        })
    }
}

/// A word ends at a space, unless it is in JSON quotes.
fn words(text: &str) -> Result<Vec<String>, Failure> {
    let mut words = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let mut length = rest.find(char::is_whitespace).unwrap_or(rest.len());
        if rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter();
            words.extend(strings.next().transpose().map_err(|cause| {
                Failure::new(format!("text in quotes must be a JSON string: {cause}"))
            })?);
            length = strings.byte_offset();
        } else {
            words.push(rest[..length].to_owned());
        }
        rest = rest[length..].trim_start();
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_in_quotes_may_hold_anything() {
        let words = words(r#"scan  --prefix "New \"Y\" é" "" a"b"#).unwrap();
        assert_eq!(words, ["scan", "--prefix", "New \"Y\" é", "", "a\"b"]);
    }
}
