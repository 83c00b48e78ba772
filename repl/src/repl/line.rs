//! What a line of input asks for.

use super::flags::Flagged;
use crate::args::parse_duration;
use crate::outcome::Failure;
use crate::read::{Read, WindowFlags, parse_at, parse_count, parse_span, parse_time};

pub const HELP: &str = r#"KEY          Query a key: the whole line, exactly as it is
.get KEY     The same, for a key that starts with a dot, or "in JSON quotes": .get ""
.where KEY   Show the key's partition and owner, and whether that was cached
.delete KEY  Remove a key
.purge KEY   Remove it, and wait until no file holds its data
.states      List the job's states
.use STATE   Query another state
.help        Show this
.quit        Leave, as Ctrl-D does

.scan [--prefix P] [--from-key K] [--to-key K] [--limit N] [--all]   Keys in order, a page at a time
.next                                                                The next page
.top [-n N] [--by FIELD] [--order asc] [--prefix P]                  The greatest values
.watch KEY                                                           Follow a key until Ctrl-C
.watch --prefix P                                                    Or all that start with P
.fields KEY FIELD...                                                 Only these fields of a value
.elements KEY [--of FIELD] [--prefix P] [--all] [--count]            A large value, a page at a time
.read STATE=KEY...                                                   One key of each of some states
These take the window flags below too, as in .top --last 1h. Put text with spaces in quotes.
A key of several parts is written ["c1","m7"], and .scan --key c1 lists those that start with c1.

On a windowed state a key shows its newest windows. A TIME is RFC 3339 or a date, and without an
offset it is in the windows' zone.
.windows [--from TIME] [--to TIME] [--windows N] KEY   The windows that start in a range
.windows --from TIME --to TIME --step 5m KEY           The same, merged into steps
.merge [--from TIME] [--to TIME] KEY                   One value for all of them
.last 15m [--at TIME|latest] KEY                       One value for a trailing span
.spans 10m,1h,24h [--at TIME|latest] KEY               One for each of several"#;

const NEEDS_KEY: &str = r#"needs a key; the empty key is written """#;

#[derive(Debug, PartialEq)]
pub enum Line {
    Blank,
    Get(String, Read),
    Flagged(Box<Flagged>),
    Next,
    Where(String),
    Delete { key: String, purges: bool },
    States,
    Use(String),
    Help,
    Quit,
}

impl Line {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        if text.trim().is_empty() {
            return Ok(Self::Blank);
        }
        if !text.starts_with('.') {
            return Ok(Self::Get(text.to_owned(), Read::Plain));
        }
        let (command, argument) = first_word(text);
        let mistake = |what: &str| Err(Failure::new(format!("{command} {what}")));
        match (command, argument) {
            (".get" | ".where" | ".delete" | ".purge", "") => mistake(NEEDS_KEY),
            (".get", key) => Ok(Self::Get(unquote(key)?, Read::Plain)),
            (".windows" | ".merge" | ".last" | ".spans", rest) => window_read(command, rest),
            (".scan" | ".top" | ".watch" | ".fields" | ".elements" | ".read", _) => {
                Ok(Self::Flagged(Box::new(Flagged::parse_line(&text[1..])?)))
            }
            (".next", "") => Ok(Self::Next),
            (".where", key) => unquote(key).map(Self::Where),
            (".delete" | ".purge", key) => {
                Ok(Self::Delete { key: unquote(key)?, purges: command == ".purge" })
            }
            (".use", "") => mistake("needs the name of a state; .states lists them"),
            (".use", state) => Ok(Self::Use(state.to_owned())),
            (".states", "") => Ok(Self::States),
            (".help", _) => Ok(Self::Help),
            (".quit" | ".exit", "") => Ok(Self::Quit),
            (".next" | ".states" | ".quit" | ".exit", _) => mistake("takes no argument"),
            _ => mistake("is not a command; .help lists them, and .get KEY queries any key"),
        }
    }
}

/// The key comes last, so that it may hold spaces.
fn window_read(command: &str, mut rest: &str) -> Result<Line, Failure> {
    let mut flags = WindowFlags { merge: command == ".merge", ..WindowFlags::default() };
    match command {
        ".last" => flags.last = Some(take(command, &mut rest, parse_duration)?),
        ".spans" => {
            flags.spans =
                take(command, &mut rest, |list| list.split(',').map(parse_span).collect())?
        }
        _ => {}
    }
    while rest.starts_with("--") {
        let flag;
        (flag, rest) = first_word(rest);
        match (command, flag) {
            (".windows" | ".merge", "--from") => {
                flags.from = Some(take(flag, &mut rest, parse_time)?)
            }
            (".windows" | ".merge", "--to") => flags.to = Some(take(flag, &mut rest, parse_time)?),
            (".windows", "--windows") => flags.windows = Some(take(flag, &mut rest, parse_count)?),
            (".windows", "--step") => flags.step = Some(take(flag, &mut rest, parse_duration)?),
            (".last" | ".spans", "--at") => flags.at = Some(take(flag, &mut rest, parse_at)?),
            _ => return Err(Failure::new(format!("{command} takes no {flag}; see .help"))),
        }
    }
    if rest.is_empty() {
        return Err(Failure::new(format!("{command} {NEEDS_KEY}")));
    }
    // Taken as part of the key, a misplaced flag would only give "unknown key".
    if rest.contains(" --") && !rest.starts_with('"') {
        return Err(Failure::new("flags come before the key; put a key that holds -- in quotes"));
    }
    let read = match command {
        ".windows" if flags.step.is_none() => Read::Windows(flags.range()),
        _ => flags.into_read()?,
    };
    Ok(Line::Get(unquote(rest)?, read))
}

/// Takes the value of `name` off the front of `rest`.
fn take<T>(
    name: &str,
    rest: &mut &str,
    parse: impl Fn(&str) -> Result<T, &'static str>,
) -> Result<T, Failure> {
    let word;
    (word, *rest) = first_word(rest);
    parse(word).map_err(|advice| Failure::new(format!("{name} cannot take '{word}': {advice}")))
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}

fn unquote(key: &str) -> Result<String, Failure> {
    if !key.starts_with('"') {
        return Ok(key.to_owned());
    }
    serde_json::from_str(key)
        .map_err(|cause| Failure::new(format!("a key in quotes must be a JSON string: {cause}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read::{Range, When};

    #[test]
    fn every_key_can_be_asked_for() {
        for (text, key) in [
            ("ABC", "ABC"),
            (" a \"b\" ", " a \"b\" "),
            (".get .quit", ".quit"),
            (".get  New York ", "New York"),
            (r#".get """#, ""),
            (r#".get " \n\u0000""#, " \n\0"),
        ] {
            assert_eq!(Line::parse(text), Ok(Line::Get(key.to_owned(), Read::Plain)), "{text}");
        }
        assert_eq!(Line::parse(" \t"), Ok(Line::Blank));
    }

    #[test]
    fn a_window_read_ends_with_its_key() {
        let (all, march) = (Range::default(), parse_time("2013-03-01").ok());
        let spans = ["10m", "1h"].map(|name| parse_span(name).unwrap()).to_vec();
        for (text, key, read) in [
            (".windows New York", "New York", Read::Windows(all)),
            (
                ".windows --to 2013-03-01  --windows 3 a",
                "a",
                Read::Windows(Range { to: march, newest: Some(3), ..all }),
            ),
            (
                r#".merge --from 2013-03-01 "a --b""#,
                "a --b",
                Read::Merge(Range { from: march, ..all }),
            ),
            (".last 10m 1h", "1h", Read::Last(spans[0].length, When::Now)),
            (".spans 10m,1h --at latest a", "a", Read::Spans(spans, When::Latest)),
        ] {
            assert_eq!(Line::parse(text), Ok(Line::Get(key.to_owned(), read)), "{text}");
        }
    }

    #[test]
    fn a_mistaken_command_is_explained_and_never_taken_for_a_key() {
        for (text, explanation) in [
            (".", "not a command"),
            (".sates", "not a command"),
            (".where", "needs a key"),
            (".use ", "needs the name"),
            (".quit now", "takes no argument"),
            (r#".get "open"#, "JSON string"),
            (".last 15m", "needs a key"),
            (".last a", "write a duration"),
            (".windows --from a", "write a time"),
            (".merge --at latest a", "takes no --at"),
            (".windows a --windows 3", "before the key"),
            (".scan --limit 0", "above zero"),
            (".scan a", "unexpected argument 'a'"),
            (".top --order up", "desc, asc"),
            (".watch", "--prefix"),
            (".watch a --prefix b", "cannot be used with"),
            (r#".watch "open"#, "JSON string"),
        ] {
            let parsed = Line::parse(text);
            let explained =
                matches!(&parsed, Err(Failure::Explained(m)) if m.contains(explanation));
            assert!(explained, "{text}: {parsed:?}");
        }
    }
}
