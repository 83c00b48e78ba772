//! What a line of input asks for.

use crate::outcome::Failure;

pub const HELP: &str = r#"KEY          Query a key: the whole line, exactly as it is
.get KEY     The same, for a key that starts with a dot, or "in JSON quotes": .get ""
.where KEY   Show the key's partition and owner, and whether that was cached
.states      List the job's states
.use STATE   Query another state
.help        Show this
.quit        Leave, as Ctrl-D does"#;

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Blank,
    Get(String),
    Where(String),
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
            return Ok(Self::Get(text.to_owned()));
        }
        let (command, argument) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let mistake = |what: &str| Err(Failure::new(format!("{command} {what}")));
        match (command, argument.trim()) {
            (".get" | ".where", "") => mistake(r#"needs a key; the empty key is written """#),
            (".get", key) => unquote(key).map(Self::Get),
            (".where", key) => unquote(key).map(Self::Where),
            (".use", "") => mistake("needs the name of a state; .states lists them"),
            (".use", state) => Ok(Self::Use(state.to_owned())),
            (".states", "") => Ok(Self::States),
            (".help", _) => Ok(Self::Help),
            (".quit" | ".exit", "") => Ok(Self::Quit),
            (".states" | ".quit" | ".exit", _) => mistake("takes no argument"),
            _ => mistake("is not a command; .help lists them, and .get KEY queries any key"),
        }
    }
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
            assert_eq!(Line::parse(text), Ok(Line::Get(key.to_owned())), "{text}");
        }
        assert_eq!(Line::parse(" \t"), Ok(Line::Blank));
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
        ] {
            let parsed = Line::parse(text);
            let explained =
                matches!(&parsed, Err(Failure::Explained(m)) if m.contains(explanation));
            assert!(explained, "{text}: {parsed:?}");
        }
    }
}
